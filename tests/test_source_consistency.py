"""An append with other id formats or missing columns is rejected, but new ids are accepted."""

from hashlib import sha256

import duckdb
import pandas as pd
import pytest
from helpers import digest_tables

from recsql.common.errors import InputError

USER_IDS = [f"c{number}" for number in range(20)]
ITEM_IDS = [str(1000 + number) for number in range(20)]


def build_orders(users=USER_IDS, items=ITEM_IDS, date="2024-02-02"):
    return pd.DataFrame({"user": users, "item": items, "qty": 2, "event": "buy", "date": date})


@pytest.fixture
def shop(empty):
    empty.ingest(build_orders(date="2024-02-01"), implicit=True)
    return empty


@pytest.mark.slow
def test_ids_in_new_format_are_rejected(shop):
    expected = digest_tables(shop)
    for source, message_pattern in [
        (build_orders(items=[f"SKU-{item}" for item in ITEM_IDS]), "item ids.*'SKU-1000'"),
        (build_orders(items=[f"00{item}" for item in ITEM_IDS]), "item ids"),
        (build_orders(items=[f"400638133{item}" for item in ITEM_IDS]), "item ids"),
        (build_orders(users=[f"{user}@example.com" for user in USER_IDS]), "user ids"),
        (build_orders(ITEM_IDS, USER_IDS), "swapped"),
    ]:
        with pytest.raises(InputError, match=f"{message_pattern}.*accept_changes"):
            shop.ingest(source, append=True)
    assert digest_tables(shop) == expected
    assert shop.ingest(source, append=True, accept_changes=True).n_loaded == 20
    with pytest.raises(InputError, match="item ids"):
        shop.ingest(build_orders(items=[f"SKU-{item}" for item in ITEM_IDS]), append=True)


@pytest.mark.slow
def test_new_users_and_items_are_accepted(shop):
    for source in [
        build_orders(
            [f"c{number}" for number in range(500, 520)],
            [str(99990 + number) for number in range(20)],
        ),
        build_orders(items=ITEM_IDS[:5] + [f"NEW-{number}" for number in range(15)]),
    ]:
        assert shop.ingest(source, append=True).n_loaded == 20


@pytest.mark.slow
def test_new_hashed_ids_are_accepted(empty):
    hashes = [sha256(user.encode()).hexdigest() for user in USER_IDS + ITEM_IDS]
    empty.ingest(build_orders(hashes[:20]), implicit=True)
    assert empty.ingest(build_orders(hashes[20:]), append=True).n_loaded == 20


@pytest.mark.slow
@pytest.mark.parametrize(
    ("column", "option"),
    [("qty", "weight_column"), ("event", "kind_column"), ("date", "time_column")],
)
def test_missing_column_is_rejected_without_stored_profile(column, option, shop):
    with duckdb.connect(str(shop.path)) as connection:
        connection.execute("update _store.batches set reading = null")
    # A second column of dates, since a single one is detected under any name.
    renamed_source = build_orders().rename(columns={column: "other"}).assign(paid="2024-02-05")
    with pytest.raises(InputError, match=f"'other'.*{option}"):
        shop.ingest(renamed_source, append=True)
    assert shop.ingest(renamed_source, append=True, **{option: "other"}).n_loaded == 20


@pytest.mark.slow
def test_accepted_column_set_is_accepted_again(shop):
    shop.ingest(build_orders().drop(columns="qty"), append=True, accept_changes=True)
    assert (
        shop.ingest(build_orders(date="2024-02-03").drop(columns="qty"), append=True).n_loaded == 20
    )
    with pytest.raises(InputError, match="quantity"):
        shop.ingest(build_orders().rename(columns={"qty": "other"}), append=True)
