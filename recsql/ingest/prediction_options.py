"""Options for reading an external tool's predictions or ranked lists."""

from dataclasses import dataclass

from recsql.common.errors import OptionError
from recsql.common.options import Options, option
from recsql.ingest import column_roles
from recsql.ingest.column_roles import Role

# The roles that the value column may have, in order of preference.
VALUE_ROLES = {
    "rank": Role("rank", ("rank(ing)?|position",), is_required=False),
    "prediction": Role(
        "prediction", ("pred(iction|icted)?(rating)?|est(imate)?",), is_required=False
    ),
    "score": Role("score", ("score",), is_required=False),
}
_FALLBACK_ROLE = Role("fallback", ("isfallback",), is_required=False)


@dataclass(frozen=True, kw_only=True)
class PredictionFileOptions(Options):
    user_column: str | None = option(None, "The column of user ids: a name, or a number from 1.")
    item_column: str | None = option(None, "The column of item ids.")
    prediction_column: str | None = option(None, "The column of predicted ratings.")
    rank_column: str | None = option(None, "The column of ranks, starting at 0 or 1.")
    score_column: str | None = option(None, "The column of scores; the highest ranks first.")
    encoding: str | None = option(None, "The file's encoding (default: detected).")
    sheet: str | None = option(None, "The sheet of a workbook.")

    @property
    def value_role(self) -> str | None:
        """The key of VALUE_ROLES whose `*_column` option is set, or None."""
        selected_roles = [
            name for name in VALUE_ROLES if getattr(self, f"{name}_column") is not None
        ]
        if len(selected_roles) > 1:
            raise OptionError("Give one of `prediction_column`, `rank_column` and `score_column`.")
        return selected_roles[0] if selected_roles else None

    def get_roles(self) -> list[Role]:
        id_roles = [column_roles.USER.apply_options(self), column_roles.ITEM.apply_options(self)]
        if self.value_role is None:
            return [*id_roles, *VALUE_ROLES.values(), _FALLBACK_ROLE]
        return [*id_roles, VALUE_ROLES[self.value_role].apply_options(self)]
