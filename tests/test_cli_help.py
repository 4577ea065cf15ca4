"""The layout of `--help` in a terminal of 80 columns."""

import pytest
from click.testing import CliRunner

from recsql.cli import COMMAND_SECTIONS, main
from recsql.cli.option_groups import GROUPS_BY_COMMAND

# click leaves a margin of two columns.
HELP_WIDTH = 78
MAX_UNGROUPED_OPTIONS = 6


def get_help(*arguments):
    result = CliRunner().invoke(main, [*arguments, "--help"], terminal_width=HELP_WIDTH)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_each_command_summary_fits_on_one_line_of_its_section():
    help_text = get_help()
    for title, commands in COMMAND_SECTIONS.items():
        lines = help_text.partition(f"\n{title}:\n")[2].partition("\n\n")[0].splitlines()
        expected = [[command.name, command.help.splitlines()[0]] for command in commands]
        assert [line.split(maxsplit=1) for line in lines] == expected


@pytest.mark.parametrize("name", main.commands)
def test_help_lists_all_options_and_groups_long_lists(name):
    help_text = get_help(name)
    for parameter in main.commands[name].params:
        assert all(flag in help_text for flag in parameter.opts if flag.startswith("-"))
    ungrouped_section = help_text.partition("\nOptions:\n")[2].partition("\n\n")[0]
    ungrouped_count = sum(line.startswith("  -") for line in ungrouped_section.splitlines())
    assert ungrouped_count <= (0 if name in GROUPS_BY_COMMAND else MAX_UNGROUPED_OPTIONS)


@pytest.mark.parametrize("name", ["train", "tune"])
def test_model_options_group_has_only_options_of_the_model(name):
    assert "Model options:" not in get_help(name)
    assert "--factors" in get_help(name, "mf").partition("Model options:")[2].partition("\n\n")[0]
