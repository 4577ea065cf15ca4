"""Adds undo logs for item and user loads, test coverage, and records of erasures and copies."""

from alembic import op

revision = "0004"
down_revision = "0003"

# With `plain`, a stored min_support of 20 meant "not given", and the run was fitted with 0.
CLEAR_DEFAULT_MIN_SUPPORT = """
    update _store.runs
    set options = json_merge_patch(options, '{"min_support": null}')
    where (options ->> 'plain') = 'true' and (options ->> 'min_support') = '20'
"""

# Blend runs from before goals existed have no such setting.
FILL_HAS_GOAL = """
    update _store.runs
    set settings = json_merge_patch(settings, '{"has_goal": false}')
    where shape = 'links' and (settings ->> 'has_goal') is null
"""

# A scenario could store any value for a flag, and it counted as true unless it was empty.
CAST_SCENARIO_FLAG = """
    update _store.scenarios
    set options = json_merge_patch(options, json_object('{0}', (options ->> '{0}') != ''))
    where json_type(options, '{0}') = 'VARCHAR'
"""

CREATE_TEST_COVERAGE = """
    create table _store.test_coverage (run_id integer not null, fraction double not null)
"""

# Earlier runs did not record which rows their file had, so those that are no fallback count.
FILL_TEST_COVERAGE = """
    insert into _store.test_coverage
    with evaluated as (
        select run_id, split_id, batch from _store.runs
        where origin = 'evaluate' and not starts_with(model, 'scenario ')
    ),
    trained_users as (
        select distinct evaluated.run_id, events.user_key
        from evaluated
        join (
            select user_key, item_key, batch, null as dropped_in from _store.events
            union all
            select user_key, item_key, batch, dropped_in from _store.dropped_events
        ) as events
            on events.batch <= evaluated.batch
            and coalesce(events.dropped_in > evaluated.batch, true)
        anti join _store.held_out
            on held_out.split_id = evaluated.split_id and held_out.user_key = events.user_key
            and held_out.item_key = events.item_key
    ),
    counts as (
        select run_id, map(list(metric), list(value)) as n from metrics
        semi join evaluated using (run_id)
        group by run_id
    )
    select run_id, avg((not is_fallback)::integer)
    from _store.predictions
    join evaluated using (run_id)
    semi join trained_users using (run_id, user_key)
    semi join (from _store.split_items where n_train > 0) using (split_id, item_key)
    group by run_id
    union all
    select run_id, least(1, (n['n_users'] - n['n_fallback_users']) / n['n_known_users'])
    from counts
    where n['n_known_users'] > 0 and n['n_fallback_users'] is not null
"""

# Only the row of the return itself had a negative weight. The rows that it cancelled precede it.
MARK_CANCELLED_ROWS = """
    update _store.held_out set weight = -held_out.weight
    from (
        select split_id, user_key, item_key, max(moment) as moment from _store.held_out
        where weight < 0
        group by all
    ) as returned
    where held_out.split_id = returned.split_id and held_out.user_key = returned.user_key
        and held_out.item_key = returned.item_key and held_out.moment <= returned.moment
        and held_out.role = 'hidden' and held_out.weight > 0
"""

# These inherited their parent's returns. Their trials stay, and the next search cuts a new one.
RETIRE_VALIDATION_SPLITS = """
    update _store.splits set name = name || '-superseded'
    where parent_id in (select split_id from _store.held_out where weight < 0)
"""

# Earlier releases took the time of the person's last event if that was later, even decades later.
REBUILD_ERASED_USERS = """
    create or replace table _store.erased_users as
    select
        salt,
        id_hash,
        case
            when erased_at > now() at time zone 'UTC' + interval 1 year
                then now() at time zone 'UTC'
            else erased_at
        end as erased_at,
        null::varchar as erasure_id,
        []::varchar[] as event_hashes
    from _store.erased_users
"""
CREATE_PUBLICATION = """
    create table _store.publication (
        duckdb_version varchar not null,
        shape_digest varchar not null,
        content_digest varchar not null,
        other_copies varchar[] not null
    )
"""

NEW_TABLES = {
    "_store.detail_loads": """
        batch integer not null,
        subject varchar not null,
        source varchar not null,
        ingested_at timestamp not null,
        n_described bigint not null,
        previous_types json not null
    """,
    "_store.detail_coverage": """
        batch integer not null,
        subject varchar not null,
        fields varchar[] not null,
        first_keys integer[] not null,
        last_keys integer[] not null
    """,
    "_store.detail_changes": """
        batch integer not null,
        subject varchar not null,
        field varchar not null,
        detail_key integer not null,
        previous_value varchar
    """,
    "_store.user_detail_keys": "detail_key integer not null, user_id varchar",
    "_store.withdrawn_items": "item_key integer not null",
    "_store.withdrawal_states": """
        item_id varchar not null,
        is_withdrawn boolean not null,
        changed_at_us bigint not null
    """,
}
# Earlier releases did not record why an item was retired, and it may have been recalled.
WITHDRAW_RETIRED = """
    insert into _store.withdrawn_items select item_key from _store.items where is_retired
"""
FILL_WITHDRAWAL_STATES = """
    insert into _store.withdrawal_states select item_id, true, 0 from _store.items where is_retired
"""

# Runs of format 0001 stored only their resolved options.
FILL_OPTIONS = "update _store.runs set options = params where options is null"


def upgrade() -> None:
    for flag in ("repeats", "together"):
        op.execute(CAST_SCENARIO_FLAG.format(flag))
    op.execute(CLEAR_DEFAULT_MIN_SUPPORT)
    op.execute(FILL_OPTIONS)
    op.execute(FILL_HAS_GOAL)
    op.execute(CREATE_TEST_COVERAGE)
    op.execute(FILL_TEST_COVERAGE)
    op.execute(MARK_CANCELLED_ROWS)
    op.execute(RETIRE_VALIDATION_SPLITS)
    op.execute(REBUILD_ERASED_USERS)
    op.execute(CREATE_PUBLICATION)
    for name, columns in NEW_TABLES.items():
        op.execute(f"create table {name} ({columns})")
    op.execute(WITHDRAW_RETIRED)
    op.execute(FILL_WITHDRAWAL_STATES)
    op.execute("alter table _store.settings add column kind_weights json")
