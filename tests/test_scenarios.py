"""Scenarios: list options that are stored under a name."""

import math

import pandas as pd
import pytest
from helpers import (
    digest_tables,
    expect_cli_error,
    fetch_rows,
    generate_events,
    generate_titles,
    run_cli,
    run_cli_json,
    run_server,
)

HOME_OPTIONS = {
    "where": "stock > 0",
    "variety": 0.5,
    "n": 4,
    "promote": "stock = 1",
    "boost": "stock",
}


@pytest.fixture
def shop(empty):
    items = generate_titles().assign(stock=lambda rows: rows.index % 3)
    empty.ingest(generate_events(), items, implicit=True)
    empty.train("popular", all=True)
    empty.train("ease", all=True)
    flags = [
        argument
        for key, value in HOME_OPTIONS.items()
        for argument in (f"--{key}".replace("--n", "-n"), value)
    ]
    assert run_cli(empty, "scenario", "home", *flags).exit_code == 0
    return empty


def get_item_ids(rows):
    return list(pd.DataFrame(rows).item_id)


@pytest.mark.slow
def test_scenario_returns_same_rows_as_explicit_options(shop):
    expected = get_item_ids(shop.recommend(1, **HOME_OPTIONS))
    assert len(expected) == 4
    assert get_item_ids(shop.recommend(1, scenario="home")) == expected
    assert get_item_ids(run_cli_json(shop, "recommend", 1, "--scenario", "home")) == expected
    shop.recommend(all_users=True, scenario="home", output="home.csv")
    assert get_item_ids(pd.read_csv("home.csv", dtype=str).query("user_id == '1'")) == expected


@pytest.mark.slow
def test_overrides_replace_options_and_narrow_filters(shop):
    rows = shop.recommend(1, 30, scenario="home", where="stock < 2")
    assert sorted(get_item_ids(rows)) == sorted(
        get_item_ids(shop.recommend(1, 30, where="stock = 1"))
    )


@pytest.mark.slow
def test_scenario_is_bound_to_task_and_can_be_dropped(shop):
    assert "is for recommend" in expect_cli_error(shop, "similar", 1, "--scenario", "home")
    assert "no option" in expect_cli_error(
        shop, "scenario", "page", "--for", "similar", "--repeats"
    )
    assert run_cli(shop, "scenario", "home", "--drop").exit_code == 0
    assert "no scenario 'home'" in expect_cli_error(shop, "recommend", 1, "--scenario", "home")


@pytest.mark.slow
def test_refresh_updates_scenario_run(shop):
    shop.scenario("plain", run=1)
    assert "scenario plain uses run 1" in expect_cli_error(shop, "drop", "--run", 1)
    for _ in range(3):
        shop.refresh()
    run_id_query = "select (options ->> 'run')::int from scenarios where scenario = 'plain'"
    [(run_id, model)] = fetch_rows(
        shop, f"select run_id, model from runs where run_id = ({run_id_query})"
    )
    assert run_id > 6 and model == "popular"
    assert get_item_ids(shop.recommend(1, scenario="plain")) == get_item_ids(
        shop.recommend(1, run=1)
    )


@pytest.mark.slow
def test_ingest_rejects_item_file_that_breaks_scenario(shop):
    initial_digests = digest_tables(shop)
    pd.DataFrame({"item": [1], "stock": [-2]}).to_csv("stock.csv", index=False)
    assert "break the scenario home" in expect_cli_error(shop, "ingest", "--items", "stock.csv")
    assert digest_tables(shop) == initial_digests
    shop.ingest(items=pd.DataFrame({"item": [1], "stock": [7]}))
    assert fetch_rows(shop, "select stock from item_details where item_id = '1'") == [(7,)]


@pytest.mark.slow
def test_evaluate_reports_scenario_metrics(shop):
    shop.split()
    baseline_metrics = shop.train("ease").metrics
    shop.scenario("bare", n=10)
    assert shop.evaluate(scenario="bare").metrics == baseline_metrics
    shop.scenario("varied", variety=1, boost="1 / (1 + n_ratings)")
    assert "variety" in run_cli(shop, "evaluate", "--scenario", "varied").stdout
    scenario_metrics = shop.runs().set_index("model").loc["scenario varied"]
    assert scenario_metrics.variety_at_10 > baseline_metrics["variety_at_10"]
    assert scenario_metrics.novelty_at_10 > baseline_metrics["novelty_at_10"]


@pytest.mark.slow
def test_variety_and_novelty_match_documented_formulas(empty):
    items = pd.DataFrame({"item": list("abcd"), "genres": ["Tea", "Tea", "Toys", "Cards"]})
    purchases = pd.DataFrame({"user": [1, 1, 2, 2, 2, 2], "item": list("dadabc")})
    empty.ingest(purchases, items, implicit=True)
    empty.split(test_file=purchases.iloc[[1]])
    rows = pd.DataFrame({"user": 1, "item": list("abc"), "rank": [1, 2, 3]})
    metrics = empty.evaluate(rows, "mine").metrics
    assert metrics["variety_at_10"] == pytest.approx(2 / 3)
    assert metrics["novelty_at_10"] == pytest.approx(math.log2(3 / 2))


@pytest.mark.slow
def test_running_server_reloads_changed_scenario(shop):
    with run_server(shop, named_filter="in_stock=stock > 0") as server:
        body = {"user": "1", "scenario": "home"}
        assert get_item_ids(server.answer("/recommend", body)) == get_item_ids(
            shop.recommend(1, **HOME_OPTIONS)
        )
        shop.scenario("home", run=1, at_most=1, per="stock")
        server.caught_up()
        expected = get_item_ids(shop.recommend(1, run=1, at_most=1, per="stock"))
        assert get_item_ids(server.answer("/recommend", body)) == expected
        assert len(expected) == 3
