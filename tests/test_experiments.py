"""Recorded exports, experiments and their results."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from helpers import expect_cli_error, fetch_rows, run_cli, run_cli_json

from recsql.store.views import RESOURCES


@pytest.fixture
def shop(events):
    events.train("ease", all=True)
    events.scenario("a", n=3)
    events.scenario("b", n=3, promote="item_id = '45'")
    events.experiment("trial", ["a", "b"])
    return events


@pytest.mark.slow
def test_export_records_impressions_and_not_shown_for_excludes_them(shop):
    assert "does not exist" in expect_cli_error(
        shop, "recommend", "--all-users", "--record", "-o", "no/x.csv"
    )
    arguments = "recommend", "--all-users", "--record", "--not-shown-for", "7d", "-n", 4, "-o"
    for name in ("first.parquet", "second.parquet"):
        assert run_cli(shop, *arguments, name).exit_code == 0
    exported_rows = duckdb.read_parquet(["first.parquet", "second.parquet"]).df()
    assert not exported_rows.duplicated(["user_id", "item_id"]).any()
    expected = sorted(exported_rows[["user_id", "rank", "item_id"]].itertuples(False, None))
    assert (
        fetch_rows(shop, "select user_id, rank, item_id from impressions order by all") == expected
    )
    assert {
        row["item_id"] for row in run_cli_json(shop, "recommend", 1, "--not-shown-for", "1h")
    }.isdisjoint(exported_rows.item_id[exported_rows.user_id == "1"])


@pytest.mark.slow
def test_pruning_retains_first_impression_per_user_in_experiment(shop):
    for name in ("trial", "trial", "a"):
        shop.recommend(1, scenario=name, record=True)
    with duckdb.connect(shop.path) as connection:
        connection.execute("update _store.lists set shown_at = shown_at - interval 91 day")
    shop.trending(record=True)
    query = "select user_id, experiment from impressions where rank = 1 order by all"
    assert fetch_rows(shop, query) == [("1", "trial"), (None, None)]


@pytest.mark.slow
def test_arm_assignment_is_stable_and_running_arms_are_immutable(shop):
    rows = shop.recommend(all_users=True, scenario="trial")
    arms = rows.groupby("user_id").scenario.first()
    assert 20 <= (arms == "a").sum() <= 40
    for user in ("1", "2", "3", "4"):
        arm_item_ids = shop.recommend(user, scenario=arms[user]).item_id.tolist()
        assert shop.recommend(user, scenario="trial").item_id.tolist() == arm_item_ids
        assert rows.item_id[rows.user_id == user].tolist() == arm_item_ids
    shop.scenario("a", n=3)
    assert "arm of the experiment trial" in expect_cli_error(shop, "scenario", "a", "-n", 4)
    assert "arm of the experiment trial" in expect_cli_error(shop, "scenario", "b", "--drop")
    assert "new name" in expect_cli_error(shop, "experiment", "trial", "--arm", "b", "--arm", "a")
    assert "two scenarios" in expect_cli_error(shop, "experiment", "other", "--arm", "a")
    assert "name of an experiment" in expect_cli_error(shop, "scenario", "trial")
    run_cli_json(shop, "experiment", "trial", "--stop")
    shop.scenario("a", n=1)
    assert len(shop.recommend(all_users=True, scenario="trial")) == 60


@pytest.mark.slow
def test_results_count_events_after_first_impression(shop):
    rows = shop.recommend(all_users=True, scenario="trial", record=True)
    top_rows = rows[rows["rank"] == 1]
    control_rows = top_rows[top_rows.scenario == "a"]
    treatment_rows = top_rows[top_rows.scenario == "b"]
    future_time = pd.Timestamp.now("UTC").tz_localize(None) + pd.Timedelta(minutes=5)
    sales = [
        (control_rows.user_id.iloc[0], control_rows.item_id.iloc[0], future_time, 2, 10.0),
        (control_rows.user_id.iloc[0], "new", future_time, 1, 5.0),
    ]
    sales += [(control_rows.user_id.iloc[0], "new", future_time + pd.Timedelta(days=1), -1, 5.0)]
    sales += [
        (
            treatment_rows.user_id.iloc[0],
            treatment_rows.item_id.iloc[0],
            future_time - pd.Timedelta(days=1),
            1,
            99.0,
        )
    ]
    shop.ingest(
        pd.DataFrame(sales, columns=["user", "item", "time", "quantity", "price"]), append=True
    )
    control, treatment = run_cli_json(shop, "results", "trial")
    assert (control["n_users"], control["n_lists"], treatment["n_users"]) == (
        len(control_rows),
        len(control_rows),
        len(treatment_rows),
    )
    totals = [
        control[name] * len(control_rows)
        for name in ("hit_rate", "goals_per_user", "revenue_per_user")
    ]
    assert totals == pytest.approx([1, 2, 20])
    assert (
        treatment["goals_per_user"] == 0
        and treatment["lift_low"] < -2 / len(control_rows) < 0 < treatment["lift_high"]
    )
    assert (
        "too early" in run_cli(shop, "results").stdout
        and "uneven" not in run_cli(shop, "results").stdout
    )


@pytest.mark.slow
def test_verdict_reports_winner_and_sample_ratio_mismatch(shop):
    arms = shop.recommend(range(1000, 1400), scenario="trial").groupby("user_id").scenario.first()
    shop.recommend(
        [*arms.index[arms == "a"][:100], *arms.index[arms == "b"]], scenario="trial", record=True
    )
    buyers = [*arms.index[arms == "a"][:10], *arms.index[arms == "b"][:150]]
    future_time = pd.Timestamp.now("UTC") + pd.Timedelta(minutes=5)
    shop.ingest(pd.DataFrame({"user": buyers, "item": 1, "time": future_time}), append=True)
    stdout = run_cli(shop, "results", "trial").stdout
    assert "b is ahead of a" in stdout and "The arms are uneven" in stdout


@pytest.mark.slow
@pytest.mark.parametrize("lift", [1, 1.3])
@pytest.mark.parametrize("enrollment_days", [1, 30])
def test_daily_peeking_bounds_false_positives_and_detects_lift(lift, enrollment_days):
    """Run the view `results` on 200 simulated trials of 30 days, with overdispersed user rates."""
    rng = np.random.default_rng(0)
    n_trials = 200
    n_users = 1200
    n_days = 30
    rates = (
        rng.gamma(0.7, 0.1, (n_trials, n_users, 1))
        * np.where(np.arange(n_users) % 2, lift, 1)[:, None]
    )
    days_enrolled = np.arange(1, n_days + 1) - rng.integers(
        0, enrollment_days, (n_trials, n_users, 1)
    )
    goals = rng.poisson(rates * (days_enrolled > 0)).cumsum(axis=2)
    trial, user, day = np.nonzero(days_enrolled > 0)
    outcomes = {
        "experiment": trial * n_days + day,
        "arm": user % 2,
        "goals": goals[trial, user, day],
    }
    connection = duckdb.connect()
    connection.register("simulated_outcomes", pd.DataFrame(outcomes))
    connection.execute("""
        create schema _store;
        create view _store.outcomes as select experiment, arm as scenario, 1 as user_id,
            1 as n_lists, 0 as n_followed, goals, 0 as revenue from simulated_outcomes;
        create view _store.experiments as
            select range as experiment, [0, 1] as arms from range(6000)
    """)
    view_sql = (RESOURCES / "sql/store/views/28_results.sql").read_text()
    for statement in duckdb.extract_statements(view_sql)[1:]:
        connection.execute(statement)
    intervals = connection.sql(
        "select lift_low, lift_high from results where scenario = 1"
    ).fetchnumpy()
    lift_low, lift_high = (
        np.ma.filled(column, np.nan).reshape(n_trials, n_days) for column in intervals.values()
    )
    if lift == 1:
        assert ((lift_low > 0) | (lift_high < 0)).any(axis=1).mean() <= 0.07
    else:
        true_lift = 0.07 * (lift - 1) * days_enrolled[:, :, -1].mean()
        assert ((lift_low[:, -1] < true_lift) & (true_lift < lift_high[:, -1])).mean() >= 0.95
        assert (lift_low > 0).any(axis=1).mean() > 0.3 and (lift_high < 0).any(
            axis=1
        ).mean() <= 0.01
