"""The `plain` option, rolling windows, seeds, `compare`, and the leaderboard's tables."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from helpers import (
    create_split_database,
    expect_cli_error,
    fetch_rows,
    generate_events,
    generate_ratings,
    run_cli,
    run_cli_json,
)
from scipy import stats

import recsql


@pytest.mark.slow
@pytest.mark.parametrize("model", ["mf", "user-knn", "item-knn"])
def test_plain_option_disables_clipping_and_min_support(tmp_path, model):
    ratings = generate_ratings().assign(rating=lambda frame: np.where(frame.rating > 3, 5, 0.5))
    db = create_split_database(tmp_path / "plain.duckdb", ratings)
    options = {"regularization": 0} if model == "mf" else {"similarity": "pearson"}
    run = db.train(model, plain=True, **options)
    assert (run.params["min_support"], run.params.get("shrinkage", 0)) == (0, 0)
    extreme_query = "from predictions order by abs(prediction - 2.75) desc limit 1"
    [(_, user, item, _, stored_prediction, *_)] = fetch_rows(db, extreme_query)
    assert not 0.5 <= stored_prediction <= 5
    [(macro_prediction, _)] = fetch_rows(db, "from predict(?, ?)", [user, item])
    assert [macro_prediction, db.predict(user, item).prediction[0]] == pytest.approx(
        [stored_prediction] * 2, 1e-5
    )
    assert db.train(model, plain=True, min_support=3).params["min_support"] == 3


@pytest.mark.slow
def test_run_applies_plain_only_to_textbook_models(empty):
    empty.run(generate_ratings(), models="baseline,user-knn", plain=True)
    query = "select model, params ->> 'plain' from runs where split is not null"
    assert fetch_rows(empty, query) == [("baseline", None), ("user-knn", "true")]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ratings", "events", "goal"])
def test_rolling_window_trains_on_all_earlier_events(empty, kind):
    event_frame = generate_ratings() if kind == "ratings" else generate_events()
    options = {"implicit": kind != "ratings"}
    if kind == "goal":
        event_frame["kind"] = np.resize(["a", "b"], len(event_frame))
        options["kind_weights"] = "a=1,b=5"
    empty.ingest(event_frame, **options)
    assert empty.split(method="rolling", folds=3) == "rolling"
    split_rows = empty.sql("select *, epoch(rated_at) as time from split_ratings")
    split_stats = empty.sql("from split_stats").set_index("split")
    previous_end = None
    for name, fold_rows in split_rows.groupby("split"):
        train, test = (fold_rows[fold_rows.side == side] for side in ("train", "test"))
        assert train.time.max() < test.time.min() and previous_end in (None, train.time.max())
        earlier_events = event_frame[event_frame.time <= train.time.max()]
        previous_end = test.time.max()
        window_events = event_frame[
            (event_frame.time > train.time.max()) & (event_frame.time <= previous_end)
        ]
        window_events = (
            window_events[window_events.kind == "b"] if kind == "goal" else window_events
        )
        sizes = [
            len(frame.drop_duplicates(["user", "item"]))
            for frame in (earlier_events, window_events)
        ]
        assert (
            [len(train), len(test)]
            == sizes
            == [split_stats.n_train[name], split_stats.n_test[name]]
        )
    assert previous_end == event_frame.time.max()
    assert len(empty.train("blend").folds) == 3


@pytest.mark.slow
def test_split_ratings_matches_current_split_views(db):
    db.split(method="leave-last")
    for name in ("default", "leave-last"):
        db.use_split(name)
        for side in ("train", "test"):
            for view, condition in ((side, "true"), (f"{side}_filtered", "is_used")):
                columns = "user_id, item_id, rating, rated_at"
                query = f"select {columns} from split_ratings where {condition}"
                actual_rows = fetch_rows(
                    db, f"{query} and split = ? and side = ? order by all", [name, side]
                )
                assert actual_rows == fetch_rows(db, f"from {view} order by all")
    db.drop(split="default")
    assert fetch_rows(db, "select distinct split from split_ratings") == [("leave-last",)]


def test_user_metrics_average_to_run_metrics(db):
    metrics = db.train("biased-mf", min_support=0).metrics
    means = dict(fetch_rows(db, "select metric, avg(value) from user_metrics group by metric"))
    run_metric_names = {"mae": "mae_per_user", "rmse": "rmse_per_user"}
    run_metric_names["recall_at_10"] = "recall_per_user_at_10"
    assert len(means) == 8
    assert means == pytest.approx(
        {name: metrics[run_metric_names.get(name, name)] for name in means}
    )


def test_every_public_column_has_comment(db):
    db.ingest(users=pd.DataFrame({"user": [1], "it's": ["x"]}))
    uncommented_condition = "schema_name = 'main' and not internal and coalesce(comment, '') = ''"
    assert (
        fetch_rows(
            db,
            f"select table_name, column_name from duckdb_columns() where {uncommented_condition}",
        )
        == []
    )


@pytest.mark.slow
@pytest.mark.parametrize("model", ["blend", "biased-mf"])
def test_recommend_many_matches_recommend_per_user(trained, run_ids, model):
    users = ["nobody", *map(str, range(1, 61))]
    options = f"3, {run_ids[model]}, exclude := [1]"
    actual_rows = fetch_rows(
        trained, f"select user_id, rank, item_id from recommend_many(?, {options})", [users]
    )
    expected = trained.recommend(users, 3, run=run_ids[model], exclude=[1])
    assert actual_rows == sorted(expected[["user_id", "rank", "item_id"]].itertuples(False, None))


def test_sql_joins_data_frames(db):
    plans = pd.DataFrame({"user_id": ["1", "2"], "plan": ["a", "b"]})
    joined_rows = db.sql(
        "select plan from users join plans using (user_id) where plan > ?", ["a"], plans=plans
    )
    assert joined_rows.plan.tolist() == ["b"]
    with pytest.raises(recsql.RecsqlError, match="parameters"):
        db.sql("select $x", x=1)


@pytest.mark.slow
def test_several_seeds_share_one_leaderboard_row(db):
    run = db.train("biased-mf", seed=[1, 2, 3], top_n=0)
    errors = [db.train("biased-mf", seed=seed, top_n=0).metrics["rmse"] for seed in (1, 2, 3)]
    assert run.metrics["rmse"] == pytest.approx(np.mean(errors))
    lines = [line for line in run_cli(db, "runs").stdout.splitlines() if "biased-mf" in line]
    assert len(lines) == 4
    assert (
        sum(f"{np.mean(errors):.4f} ± {np.std(errors, ddof=1):.4f}" in line for line in lines) == 1
    )
    assert "--no-deploy" in expect_cli_error(db, "train", "mf", "--seed", "1,2", "--all")


@pytest.mark.slow
def test_external_folds_share_one_leaderboard_row(db):
    db.split(method="kfold", folds=2)
    for value in (3, 4):
        for fold in ("kfold/1", "kfold/2"):
            test_query = (
                "select user_id, item_id from split_ratings where split = ? and side = 'test'"
            )
            db.sql(test_query, [fold]).assign(prediction=value).to_csv(
                f"{fold[-1]}.csv", index=False
            )
            arguments = "--name", "tool", "--param", f"value={value}", "--split", fold
            [row] = run_cli_json(db, "evaluate", f"{fold[-1]}.csv", *arguments)
    assert (row["n_folds"], json.loads(row["params"])["value"]) == (2, 4)
    output = run_cli(
        db, "runs", "--split", "kfold", "--metrics", "rmse", "--format", "markdown"
    ).stdout
    assert [line.split("|")[2].strip() for line in output.splitlines()[4:]] == [
        "tool value=3",
        "tool value=4",
    ]
    assert f"{row['rmse_mean']:.4f} ± {row['rmse_sd']:.4f}" in output and "kfold/2" in output


@pytest.mark.slow
def test_compare_matches_paired_t_interval(trained, run_ids):
    first_run_id = run_ids["popular"]
    second_run_id = run_ids["ease"]
    comparison = trained.compare(first_run_id, second_run_id).set_index("metric")
    user_metrics = trained.sql("from user_metrics where metric = 'ndcg_at_10'")
    user_metrics = user_metrics.pivot(index="user_id", columns="run_id", values="value")
    expected = stats.ttest_rel(
        user_metrics[second_run_id], user_metrics[first_run_id]
    ).confidence_interval()
    assert [*comparison.loc["ndcg_at_10", ["low", "high"]]] == pytest.approx(
        list(expected), abs=1e-5
    )
    first_lists, second_lists = (
        set(
            fetch_rows(
                trained, "select user_id, item_id from recommendations where run_id = ?", [run]
            )
        )
        for run in (first_run_id, second_run_id)
    )
    assert comparison.overlap.iloc[0] == pytest.approx(
        len(first_lists & second_lists) / len(first_lists)
    )
    [(best_run_id, worst_run_id, lower_bound)] = fetch_rows(
        trained,
        "select arg_min(run_id, rmse), arg_max(run_id, rmse), arg_max(rmse_gap_low, rmse) "
        "from leaderboard",
    )
    assert trained.compare(best_run_id, worst_run_id).set_index("metric").low[
        "rmse"
    ] == pytest.approx(lower_bound)
    full_data_run_id = trained.train("ease", all=True).run_id
    assert "share" in run_cli(trained, "compare", second_run_id, full_data_run_id).stdout


@pytest.mark.parametrize("width", [60, 80, 160])
def test_leaderboard_fits_terminal_width_and_sorts_best_first(trained, width, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(width))
    output = run_cli(trained, "runs").stdout
    assert max(map(len, output.splitlines())) <= width
    for table, order in zip(output.split("\n\n"), ("rmse", "-ndcg_liked_at_10"), strict=True):
        [(best_run_id,)] = fetch_rows(trained, f"select arg_min(run_id, {order}) from leaderboard")
        assert table.partition("--\n")[2].split()[0] == str(best_run_id)
    assert "ndcg_at_10" in expect_cli_error(trained, "runs", "--metrics", "ndcg_at10")


@pytest.mark.slow
def test_markup_in_table_cells_is_escaped(tmp_path):
    titles = pd.DataFrame({"item": [1], "title": ["a|b <i>_c_ 50% & \\input{x}"]})
    db = create_split_database(tmp_path / "a.duckdb", generate_ratings(), titles)
    query = "select max(title) from items"
    markdown, latex = (
        run_cli(db, "sql", query, "--format", output_format).stdout
        for output_format in ("markdown", "latex")
    )
    assert r"a\|b \<i\>\_c\_ 50% \& \\input{x}" in markdown
    assert r"50\% \& \textbackslash{}input\{x\}" in latex


@pytest.mark.parametrize("command", ["stats", "split"])
def test_split_sizes_match_in_table_and_markdown_formats(db, command):
    plain, markdown = (
        run_cli(db, command, "--format", output_format).stdout
        for output_format in ("table", "markdown")
    )
    assert "cold-start ratings" in markdown
    assert re.findall(r"\d[\d,.]*", markdown) == re.findall(r"\d[\d,.]*", plain)


@pytest.mark.slow
def test_fallback_user_count_is_averaged_over_folds(empty):
    empty.ingest(generate_ratings().assign(time=lambda frame: frame.index))
    empty.split(method="rolling")
    empty.train("ease")
    n_fallback_users, n_test_users = empty.runs()[["n_fallback_users", "n_users"]].mean()
    assert n_fallback_users > 0
    assert (
        f"{n_fallback_users:.0f} of {n_test_users:.0f}"
        in run_cli(empty, "runs", "--format", "markdown").stdout
    )
