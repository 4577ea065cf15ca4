"""`Database` declares and documents the options of the request and option classes."""

import inspect
import re

import pytest

import recsql
from recsql.common.options import get_options
from recsql.ingest.options import TEST_FILE_OPTIONS, ReadOptions
from recsql.ingest.prediction_options import PredictionFileOptions
from recsql.recommend.request import ListRequest, list_task_options
from recsql.splitting.methods import SplitOptions


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("ingest", get_options(ReadOptions)),
        ("split", get_options(SplitOptions)),
        (
            "split",
            [option for option in get_options(ReadOptions) if option.name in TEST_FILE_OPTIONS],
        ),
        ("evaluate", get_options(PredictionFileOptions)),
    ],
)
def test_method_declares_each_option_with_same_default(method, options):
    parameters = inspect.signature(getattr(recsql.Database, method)).parameters
    expected = {option.name: option.default for option in options}
    assert {name: parameters[name].default for name in expected} == expected


@pytest.mark.parametrize("task", ["recommend", "similar", "trending", "scenario"])
def test_method_declares_exactly_the_request_options_of_task(task):
    parameters = inspect.signature(getattr(recsql.Database, task)).parameters
    all_names = {option.name for option in get_options(ListRequest)}
    expected = {option.name for option in list_task_options(task)}
    if task == "scenario":
        expected = all_names - {"scenario"}
    assert parameters.keys() & all_names == expected
    assert {parameters[name].default for name in expected} == {None}


def test_public_methods_document_all_arguments():
    for name, method in inspect.getmembers(recsql.Database, inspect.isfunction):
        if not name.startswith("_"):
            arguments_section = inspect.getdoc(method).partition("Args:")[2]
            documented_names = re.findall(r"^    (\w+):", arguments_section, re.MULTILINE)
            assert ["self", *documented_names] == list(inspect.signature(method).parameters), name
