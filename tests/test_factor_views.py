"""The view `mae_by_factors`, the factor views, and the model arguments of `run`."""

import pytest
from helpers import expect_cli_error, fetch_rows, generate_ratings, run_cli

import recsql

MAE_BY_FACTORS_QUERY = "select factors, mae from mae_by_factors"


@pytest.mark.slow
def test_mae_by_factors_compares_runs_that_differ_only_in_factors(empty):
    models = [recsql.MF(factors=2), recsql.MF(factors=3), recsql.MF(factors=3, epochs=1)]
    study = empty.run(generate_ratings(), models=models)
    mae_rows = fetch_rows(
        empty, "select (params ->> 'factors')::int, mae from leaderboard order by run_id"
    )
    assert (
        study.by_factors.select_columns("factors", "mae").values
        == fetch_rows(empty, MAE_BY_FACTORS_QUERY)
        == mae_rows[:2]
    )
    empty.train("mf", factors=[2, 3], epochs=2)
    empty.train("mf", factors=2, seed=7)
    assert fetch_rows(empty, MAE_BY_FACTORS_QUERY) == mae_rows[:2]
    larger_run = empty.train("mf", factors=4)
    assert fetch_rows(empty, MAE_BY_FACTORS_QUERY) == [
        *mae_rows[:2],
        (4, larger_run.metrics["mae"]),
    ]


@pytest.mark.slow
def test_run_accepts_model_instances_classes_and_names(empty):
    ratings = generate_ratings().eval("rating = 20 * rating")
    models = [recsql.EASE(), recsql.Popular, "baseline", "popular", recsql.MF(factors=2, epochs=3)]
    leaderboard = empty.run(ratings, models=models).leaderboard
    assert sorted(leaderboard.get_column("model")) == ["baseline", "ease", "mf", "popular"]
    assert fetch_rows(
        empty, "select distinct params ->> 'epochs' from runs where model = 'mf'"
    ) == [("3",)]
    with pytest.raises(recsql.RecsqlError, match="must derive from"):
        empty.run(ratings, models=[3])


def test_factor_views_and_intercept_reproduce_predictions(trained):
    for view in ("user_factors", "item_factors"):
        models = fetch_rows(trained, f"select distinct model from {view} join runs using (run_id)")
        factor_models = {"mf", "biased-mf", "bayes", "implicit-als"}
        assert {name for (name,) in models} == {*factor_models, "baseline", "popular"}
    max_error_query = """
        select model, max(abs(prediction - (
            intercept + u.bias + i.bias + list_dot_product(u.vector, i.vector)
        )))
        from predictions join runs using (run_id)
        join user_factors u using (run_id, user_id) join item_factors i using (run_id, item_id)
        where model like '%mf' and prediction > 0.5 and prediction < 5
        group by model
    """
    assert dict(fetch_rows(trained, max_error_query)) == pytest.approx(
        {"mf": 0, "biased-mf": 0}, abs=1e-4
    )


@pytest.mark.slow
def test_predict_on_events_suggests_recommend(events):
    run_id = events.train("popular").run_id
    for arguments in (
        ["predict", 1, 2],
        ["predict", 1, 2, "--run", run_id],
        ["sql", "from predict(1, 2)"],
    ):
        message = expect_cli_error(events, *arguments)
        assert "`recsql recommend USER`" in message
        assert "recsql train" not in message
    assert run_cli(events, "recommend", 1).exit_code == 0
