"""The history becomes a log of events, keys come from sequences, and the live runs are rows."""

from alembic import op
from sqlalchemy import text

revision = "0002"
down_revision = "0001"

LINK_CODES = ", ".join(f"w{k} tinyint not null using compression uncompressed" for k in range(8))
NEW_TABLES = {
    # An item file adds its own columns.
    "_store.item_details": "_item_key integer not null",
    "_store.settings": "repeats boolean not null, is_repeats_chosen boolean not null",
    "_store.left_out_users": "split_id integer not null, user_key integer not null",
    "_store.item_links": f"""
        run_id integer not null,
        source_slot bigint not null,
        item_key integer not null,
        {LINK_CODES}
    """,
    "_store.live_runs": "question varchar not null, run_id integer not null",
    "_store.deployments": """
        deployment_id integer not null,
        step integer not null,
        question varchar not null,
        run_id integer not null,
        deployed_at timestamp not null,
        is_rollback boolean not null,
        is_standing boolean not null
    """,
}
# A default is worked out for the stored rows without an update, which a table can't take in the
# transaction that alters it.
NEW_COLUMNS = {
    "_store.batches": [
        "n_anonymous bigint default 0",
        "n_no_purchase bigint default 0",
        "reading json",
    ],
    "_store.events": ["kind varchar", "quantity double"],
    "_store.held_out": ["weight double", "role varchar default 'new'"],
    "_store.splits": ["repeats boolean default false"],
    "_store.split_items": ["n_repeats bigint default 0"],
    "_store.runs": [
        "options json",
        "origin varchar default 'train'",
        "repeats boolean default false",
    ],
    "_store.user_metrics": ["ndcg_liked double"],
}
# Each goes on from the largest number in use.
SEQUENCES = {
    "user_keys": "max(user_key) from _store.users",
    "item_keys": "max(item_key) from _store.items",
    "batch_numbers": "max(batch) from _store.batches",
    "deployment_ids": "max(deployment_id) from _store.deployments",
}

# The runs on all ratings answered in this order of preference, the last first.
SEED_DEPLOYMENTS = """
    insert into _store.deployments by name
    select
        row_number() over (order by is_preferred, run_id, question) as deployment_id,
        rank() over (order by is_preferred, run_id) as step,
        question,
        run_id,
        started_at as deployed_at,
        false as is_rollback,
        true as is_standing
    from (
        select *, question != 'predict' or not is_for_lists as is_preferred
        from _store.runs, unnest(answers) as asked (question)
        where split_id is null and question != 'explain'
    )
"""
# A split of clicks saw only the latest of each pair, and splits never change.
HIDE_REPEATS = """
    insert into _store.held_out by name
    select split_id, user_key, item_key, rating, moment, any_value(is_timed) as is_timed,
        count(*) as weight, 'hidden' as role
    from _store.splits
    inner join _store.events on events.batch <= splits.batch
    where events.weight is not null and rating is not null
    group by split_id, user_key, item_key, rating, moment
    having bool_and(coalesce(superseded_in <= splits.batch, false))
"""
# Unlike 0001's, this table is compressed.
PACK_WEIGHTS = (
    "alter table _store.item_weights rename to loose_weights",
    """create table _store.item_weights (
        run_id integer not null, source_slot bigint not null,
        item_key integer not null, weight float not null
    )""",
    "insert into _store.item_weights by name from _store.loose_weights",
    "drop table _store.loose_weights",
)


def _number(query: str) -> int:
    return int(op.get_bind().execute(text(f"select {query}")).scalar() or 0)


def upgrade() -> None:
    for name, columns in NEW_TABLES.items():
        op.execute(f"create table {name} ({columns})")
    op.execute("insert into _store.settings values (false, false)")
    op.execute(SEED_DEPLOYMENTS)
    op.execute("alter table _store.runs drop column is_for_lists")
    op.execute("alter table _store.history rename to events")
    # Only a click or a purchase has a weight.
    weight = "1" if _number("count(*) from _store.batches where is_implicit") else "null"
    op.execute(f"alter table _store.events add column weight double default {weight}")
    op.execute("alter table _store.events alter column weight drop default")
    for name, added in NEW_COLUMNS.items():
        for column in added:
            op.execute(f"alter table {name} add column {column}")
    for statement in (HIDE_REPEATS, *PACK_WEIGHTS):
        op.execute(statement)
    for name, largest in SEQUENCES.items():
        op.execute(f"create sequence _store.{name} start {_number(largest) + 1}")
