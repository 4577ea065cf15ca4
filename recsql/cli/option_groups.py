"""The titled groups into which `--help` divides a command's options."""

import click

# Maps a group's title to its flags, which are separated by spaces.
type OptionGroups = dict[str, str]

_COLUMN_FLAGS = (
    "--user-column --item-column --rating-column --time-column --weight-column --kind-column"
)
_INGEST_GROUPS = {
    "Sources": "--items --users --table --query --items-query --users-query",
    "Loading": "--append --skip-bad-rows --accept-changes",
    "File format": "--layout --encoding --sheet --date-format --decimal",
    "Columns": f"{_COLUMN_FLAGS} --price-column",
    "Ratings": "--scale --unrated",
    "Events": "--implicit --kind-weights --goal --repeats",
    "Item and user files": (
        "--items-id-column --users-id-column --title-column --genres-column --genres-separator "
        "--column-types --complete"
    ),
}
_STUDY_GROUPS = {
    "Models": "--models --factors --neighbors --plain --seed",
    "Evaluation": "--no-filter --whole --top-n --at",
}
_TRAINING_GROUPS = {
    "Search": "--trials --metric",
    "Training and evaluation": "--seed --split --top-n --at",
    "Deployment": "--all --no-deploy",
}
_LIST_GROUPS = {
    "List": "-n --offset --run --scenario --window --together --cart",
    "Filters": "--genre --where --among --exclude --exclude-query --repeats --not-shown-for",
    "Reranking": "--max-repeats --variety --at-most --per --boost --promote --slots",
    "Output": "--output --table --record",
}
_COMMON_GROUPS = {"Common options": "--db --threads --memory-limit --format --help"}

GROUPS_BY_COMMAND: dict[str, OptionGroups] = {
    "run": _STUDY_GROUPS | _INGEST_GROUPS,
    "demo": _STUDY_GROUPS,
    "ingest": _INGEST_GROUPS,
    "split": {
        "Split": "--name --use --filter --no-filter",
        "Method": "--method --test-fraction --cutoff --last --folds --ties --seed",
        "Test file": "--test-file --implicit --layout --encoding --sheet --date-format",
        "Columns of the test file": _COLUMN_FLAGS,
    },
    "train": _TRAINING_GROUPS,
    "tune": _TRAINING_GROUPS,
    "evaluate": {
        "Evaluation": "--name --param --scenario --split --at",
        "File format": "--encoding --sheet",
        "Columns": "--user-column --item-column --prediction-column --rank-column --score-column",
    },
    "recommend": {
        "User": "--all-users --item --attribute --rate --ratings-file --scale",
        **_LIST_GROUPS,
    },
    "similar": {"Source items": "--all-items", **_LIST_GROUPS},
    "trending": {"User segment": "--attribute", **_LIST_GROUPS},
    "scenario": {"Scenario": "--for --drop", **_LIST_GROUPS},
}


class GroupedHelpCommand(click.Command):
    """A command whose help lists its options in the groups of `GROUPS_BY_COMMAND`."""

    # The title of the options that no group lists, which come first.
    default_title = "Options"

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        groups = GROUPS_BY_COMMAND.get(str(self.name), {}) | _COMMON_GROUPS
        title_by_flag = {flag: title for title, flags in groups.items() for flag in flags.split()}
        rows_by_title: dict[str, list[tuple[str, str]]] = {
            title: [] for title in (self.default_title, *groups)
        }
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (row := parameter.get_help_record(ctx)):
                longest_flag = max(parameter.opts, key=len)
                rows_by_title[title_by_flag.get(longest_flag, self.default_title)].append(row)
        for title, rows in rows_by_title.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)
