"""User files, and recommendations from user attributes."""

import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import (
    assert_same_list,
    fetch_rows,
    generate_events,
    recommend_by_macro,
    run_cli,
    run_cli_json,
    run_server,
)

import recsql
from recsql.common.errors import InputError, OptionError
from recsql.data.attributes import build_feature_matrix, extract_attribute_features

COUNTRIES = ["France", "Japan", "Peru"]
N_USERS = 240


def generate_users():
    """Return users whose country and age determine their purchases. `sign` is noise."""
    ids = np.arange(N_USERS + 6)
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "customer_id": ids,
            "Country": [COUNTRIES[index % 3] for index in ids],
            "age": 20 + ids * 7 % 60,
            "sign": rng.choice(list("abcd"), len(ids)),
            "email": [f"person{index}@example.org" for index in ids],
        }
    )


def generate_purchases():
    rng = np.random.default_rng(1)
    events = []
    for user, age in generate_users()[["customer_id", "age"]].values[:N_USERS]:
        items = [*rng.integers(0, 200, 3), *(200 + 10 * (user % 3) + rng.integers(0, 10, 2))]
        senior_item = 230 + rng.integers(0, 2)
        if age >= 60:
            items.append(senior_item)
        events += [(user, item, 1_600_000_000 + 3600 * rng.integers(0, 99)) for item in items]
    return pd.DataFrame(events, columns=["user", "item", "time"])


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    db = recsql.Database(tmp_path_factory.mktemp("attributes") / "shop.duckdb")
    db.ingest(generate_purchases(), users=generate_users(), implicit=True)
    db.train("blend", all=True, candidates=20)
    return db


@pytest.fixture
def shop_copy(shop, tmp_path):
    return recsql.Database(shutil.copy(shop.path, tmp_path))


@pytest.mark.slow
def test_user_file_is_typed_and_updates_only_its_rows_and_columns(shop_copy, tmp_path):
    (tmp_path / "more.csv").write_text("id,country,member\n1.0,Chile,yes\n900.0,Peru,no\n")
    output = run_cli(shop_copy, "ingest", "--users", tmp_path / "more.csv").output
    assert "2: 1 with no event; added member; changed Country" in output
    query = (
        "select user_id, country, age, member from user_details where user_id::int in (1, 2, 900)"
    )
    expected = [("1", "Chile", 27, True), ("2", "Peru", 34, None), ("900", "Peru", None, False)]
    assert fetch_rows(shop_copy, f"{query} order by 1") == expected
    assert fetch_rows(shop_copy, "select count(*), count_if(n_ratings = 0) from users") == [
        (247, 7)
    ]
    shop_copy.ingest(
        users_query="select 2 as user_id, 5 as batch, 7 as user_key", users_id_column=1
    )
    shop_copy.ingest(users_query="select 3 as user_id, 9 as batch", column_types="batch=text")
    assert fetch_rows(
        shop_copy, "select list(batch order by 1) from user_details where batch > ''"
    ) == [(["5", "9"],)]


@pytest.mark.slow
def test_first_user_file_with_unmatched_ids_is_rejected(tmp_path):
    db = recsql.Database(tmp_path / "x.duckdb")
    with pytest.raises(InputError, match="users_id_column"):
        db.ingest(generate_events(), users=pd.DataFrame({"id": ["x"], "age": 3}), implicit=True)


@pytest.mark.slow
def test_erased_user_is_removed_from_details_and_not_reloaded(shop_copy, tmp_path):
    assert shop_copy.erase([7, 243]).n_users == 2
    assert b"person7@" not in shop_copy.path.read_bytes()
    path = tmp_path / "people.csv"
    path.write_text(
        generate_users().to_csv(index=False) + "243,Peru,1,a,person243@example.org,extra\n"
    )
    assert shop_copy.ingest(users=path, skip_bad_rows=True).n_described_users == N_USERS + 4
    assert not fetch_rows(shop_copy, "from users where user_id in ('7', '243')")
    assert not fetch_rows(shop_copy, "from rejected_rows")


def test_cold_user_gets_items_of_matching_attribute_group(shop):
    for country_index, country in enumerate(COUNTRIES):
        recommendations = shop.recommend(n=8, attributes={"country": country.upper(), "age": 25})
        assert set(recommendations.item_id.astype(int)) < {
            200 + 10 * country_index + index for index in range(10)
        }
        assert not recommendations.is_fallback.any()
    assert set(shop.recommend(n=2, attributes={"age": 71.5}).item_id) == {"230", "231"}
    assert shop.recommend(attributes={"country": "Mars"}).equals(shop.recommend("nobody"))
    used_attributes = fetch_rows(
        shop, "select distinct name from _store.attribute_effects order by 1"
    )
    assert used_attributes == [("Country",), ("age",)]


def test_request_attributes_override_stored_attributes(shop):
    assert_same_list(
        shop.recommend(240), shop.recommend(attributes={"country": "France", "age": 20})
    )
    overridden = shop.recommend(240, attributes={"country": "Peru", "age": None})
    assert_same_list(overridden, shop.recommend(attributes={"country": "Peru"}))
    assert_same_list(run_cli_json(shop, "recommend", "--attribute", "Country=Peru"), overridden)
    assert "240" in set(shop.recommend(all_users=True, n=1).user_id)


def test_attribute_weight_decreases_with_history_length(shop):
    def compute_score_gain(basket):
        japan_score, default_score = (
            shop.recommend(item=basket, among=[210], attributes={"country": country}).score[0]
            for country in ("Japan", "")
        )
        return japan_score - default_score

    assert compute_score_gain([230]) > compute_score_gain(list(range(200, 210))) > 0


@pytest.mark.parametrize(
    ("attributes", "message"),
    [({"land": "Peru"}, "users have: Country"), ({"age": "old"}, "a number"), ("age=3", "a dict")],
)
def test_invalid_attribute_is_rejected(shop, attributes, message):
    with pytest.raises(OptionError, match=message):
        shop.recommend(attributes=attributes)


@pytest.mark.slow
def test_all_interfaces_use_stored_attributes(shop):
    requests = [("1", [], {}), ("241", [], {"n": 30, "exclude": ["210"]}), ("242", ["201"], {})]
    with run_server(shop, named_filter="any=true") as server:
        for user, basket, options in requests:
            expected = recommend_by_macro(shop, user, basket, **options)
            assert not expected.is_fallback.any()
            assert_same_list(shop.recommend(user, item=basket or None, **options), expected)
            body = {"user": user, "items": basket} | options
            assert_same_list(server.answer("/recommend", body), expected)
        anonymous_request = {"attributes": {"country": "Japan", "age": 70}}
        assert_same_list(
            server.answer("/recommend", anonymous_request), shop.recommend(**anonymous_request)
        )
    top_item = shop.recommend(1, 1)
    assert_same_list(
        shop.sql("from recommendations where user_id = '1' and rank = 1").assign(
            title=top_item.title
        ),
        top_item,
    )
    terms = shop.explain(1, top_item.item_id[0], n=100)
    assert terms.base[0] + terms.contribution.sum() == pytest.approx(top_item.score[0], abs=1e-4)


@pytest.mark.slow
def test_noise_attributes_do_not_change_blend(tmp_path):
    db = recsql.Database(tmp_path / "noise.duckdb")
    db.ingest(generate_purchases(), implicit=True)
    db.train("blend", all=True)
    before = db.recommend([1, 2, 241])
    db.ingest(users=generate_users()[["customer_id", "sign", "email"]])
    db.train("blend", all=True)
    assert db.recommend([1, 2, 241]).equals(before)


@pytest.mark.slow
def test_bayes_uses_attributes_for_short_histories(tmp_path):
    rng = np.random.default_rng(0)
    users = np.repeat(np.arange(N_USERS), 3)
    items = np.concatenate([rng.choice(12, 3, replace=False) for _ in range(N_USERS)])
    ratings = 2 + users % 3 + rng.normal(0, 0.7, len(users))
    db = recsql.Database(tmp_path / "films.duckdb")
    db.ingest(pd.DataFrame({"user": users, "item": items, "rating": ratings.round().clip(1, 5)}))
    db.split()
    baseline_rmse = db.train("bayes", epochs=60).metrics["rmse"]
    db.ingest(users=generate_users())
    assert db.train("bayes", epochs=60).metrics["rmse"] < baseline_rmse - 0.04


def test_rare_and_constant_values_yield_no_features():
    column = np.array([*"aaabbbc", ""], object)
    features = extract_attribute_features("x", column)
    assert build_feature_matrix(features, {"x": column}, 8).sum(axis=1).tolist() == [1] * 6 + [0, 0]
    assert extract_attribute_features("x", np.ones(9)) == []
    assert extract_attribute_features("x", np.full(9, np.nan)) == []
