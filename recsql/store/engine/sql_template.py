"""Loads the files in `sql/`, and expands their $name parameters into subqueries or values."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

_PACKAGE_DIRECTORY = Path(__file__).parents[2]
# In a wheel, sql/ and migrations/ are inside the package. In a checkout, they are next to it.
RESOURCES = (
    _PACKAGE_DIRECTORY if (_PACKAGE_DIRECTORY / "sql").is_dir() else _PACKAGE_DIRECTORY.parent
)
# Comments and string literals are matched only to be skipped.
_PARAMETER = re.compile(r"--.*|'[^']*'|\$(\w+)(?=(\s+as\b)?)")


@cache
def load_sql(name: str) -> str:
    """Return the contents of `sql/<name>.sql`, or `name` itself if it is inline SQL."""
    if " " in name:
        return name
    return (RESOURCES / "sql" / f"{name}.sql").read_text(encoding="utf-8")


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class SqlQuery:
    """A SQL file or inline SQL, with its arguments. As an argument, it expands to a subquery."""

    def __init__(self, name: str, /, **arguments: Any) -> None:
        parameter_names = {match[1] for match in _PARAMETER.finditer(load_sql(name)) if match[1]}
        if parameter_names != arguments.keys():
            raise TypeError(f"{name!r} takes {sorted(parameter_names)}, not {sorted(arguments)}.")
        self.name = name
        self.arguments = arguments


@dataclass(frozen=True)
class Relation:
    """A table name. It is interpolated into SQL unquoted, so it must not be user input."""

    name: str


@dataclass(frozen=True, eq=False)
class Frame:
    """A DataFrame or a dict of arrays, passed to a query as a table."""

    content: Any


class ExpandedQuery:
    """The final SQL text of a query, with the values to bind and the frames to register."""

    def __init__(self, query: SqlQuery) -> None:
        self.values: dict[str, Any] = {}
        self.frames: dict[str, Any] = {}
        self.text = self._expand_query(query, "")

    def _expand_query(self, query: SqlQuery, prefix: str) -> str:
        """Return the SQL with table arguments substituted. Scalars remain bound parameters."""

        def expand_parameter(match: re.Match[str]) -> str:
            if not match[1]:
                return match[0]
            name = prefix + match[1]
            argument = query.arguments[match[1]]
            if isinstance(argument, SqlQuery):
                subquery = self._expand_query(argument, f"{name}__").rstrip().rstrip(";")
                table = f"(\n{subquery}\n)"
            elif isinstance(argument, Relation):
                table = argument.name
            elif isinstance(argument, Frame):
                table = f"_frame_{name}"
                self.frames[table] = argument.content
            else:
                self.values[name] = argument
                return f"${name}"
            has_alias = bool(match[2])
            return table if has_alias else f'{table} as "{match[1]}"'

        return _PARAMETER.sub(expand_parameter, load_sql(query.name))
