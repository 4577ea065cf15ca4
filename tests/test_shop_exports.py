"""Runs each case in inputs/exports/cases.json, and checks its query result or error message."""

import json
from pathlib import Path

import pytest
from helpers import fetch_rows, run_cli

INPUT_DIRECTORY = Path(__file__).parent / "inputs" / "exports"
CASES = json.loads((INPUT_DIRECTORY / "cases.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_export_case_gives_expected_rows_or_error(case, empty):
    for arguments in case["steps"]:
        result = run_cli(
            empty,
            *(
                INPUT_DIRECTORY / argument if (INPUT_DIRECTORY / argument).is_file() else argument
                for argument in arguments
            ),
        )
        if result.exit_code:
            break
    if result.exit_code or "error" in case:
        expected_fragments = case.get("error") or case.get("may_refuse")
        assert result.exit_code and expected_fragments, result.stderr
        assert all(fragment in result.stderr for fragment in expected_fragments), result.stderr
    else:
        assert list(map(list, fetch_rows(empty, case["sql"]))) == case["rows"]
