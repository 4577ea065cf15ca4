"""Adds what steering and measuring need: goals, scenarios, users, recorded lists and more."""

import json

from alembic import op

revision = "0003"
down_revision = "0002"

NEW_TABLES = {
    "_store.scenarios": """
        scenario varchar not null,
        question varchar not null,
        options json not null
    """,
    "_store.experiments": """
        experiment varchar not null,
        arms varchar[] not null,
        started_at timestamp not null,
        stopped_at timestamp
    """,
    "_store.lists": """
        request_id varchar not null,
        shown_at timestamp not null,
        user_id varchar,
        scenario varchar,
        experiment varchar,
        answered_by integer,
        first_rank integer not null,
        item_ids varchar[] not null
    """,
    "_store.spools": """
        spool_id varchar not null,
        last_event bigint not null,
        last_list bigint not null,
        last_moment bigint not null
    """,
    "_store.refreshes": """
        refreshed_at timestamp not null,
        question varchar not null,
        scenario varchar,
        old_run_id integer not null,
        new_run_id integer not null,
        n_new_events bigint not null,
        hit_rate_at_10 double,
        popular_hit_rate_at_10 double,
        overlap double,
        coverage double,
        is_deployed boolean not null,
        reason varchar
    """,
    "_store.copies": "path varchar not null",
    "_store.dropped_events": """
        user_key integer not null,
        item_key integer not null,
        rating double,
        weight double,
        kind varchar,
        moment bigint not null,
        is_timed boolean not null,
        batch integer not null,
        replaced_in integer,
        dropped_in integer not null
    """,
    "_store.user_details": "_user_id varchar not null",
    "_store.attribute_effects": """
        run_id integer not null,
        name varchar not null,
        content varchar,
        low double,
        high double,
        item_key integer not null,
        effect float not null,
        relative_effect float not null
    """,
    "_store.erased_users": """
        salt varchar not null,
        id_hash varchar not null,
        erased_at timestamp not null
    """,
}

NEW_COLUMNS = {
    "_store.batches": [
        "n_erased bigint default 0",
        "n_no_item bigint default 0",
        "dropped_in integer",
        "is_live boolean default false",
    ],
    # Trying every compression on a column of NULLs would slow the ingest of ratings.
    "_store.events": ["price decimal(18, 6) using compression bitpacking"],
    "_store.items": [
        "is_retired boolean default false",
        "is_dropped boolean default false",
        "joined_after integer",
    ],
    "_store.settings": ["funnel varchar[][]", "is_copy boolean default false"],
    "_store.splits": ["funnel varchar[][]"],
    "_store.held_out": ["is_evidence boolean default false"],
}

# What every earlier run of blend was fitted with.
LINK_SETTINGS = {
    "features": [
        *(
            f"{weighting}.{kind}"
            for weighting in ("last", "recent", "all", "amount")
            for kind in (
                "together",
                "next",
                "later",
                "near",
                "alike",
                "hops",
                "modelled",
                "profile",
            )
        ),
        *("own.recent", "own.longer", "own.occasions", "own.share", "own.recency", "own.amount"),
        *("user.last_time", "user.items", "user.moments", "user.last_items", "user.repeats"),
        *("item.first_time", "item.mean_time", "item.popularity", "item.short_trend"),
        *("item.long_trend", "item.mean_rating", "item.repeat_rate", "item.place_in_histories"),
        *("gap.first_time", "gap.mean_time"),
    ],
    "tops_up": False,
}

# These gain a column with values. A table can't be altered and updated in one transaction.
REBUILT_TABLES = {
    "_store.runs": f"""
        select
            * replace (
                case
                    when shape = 'links'
                        then json_merge_patch(settings, '{json.dumps(LINK_SETTINGS)}')
                    else settings
                end as settings
            ),
            null::varchar[][] as funnel
        from _store.runs
        order by run_id
    """,
    "_store.deployments": """
        select stored.*, runs.model
        from _store.deployments as stored
        left join _store.runs using (run_id)
        order by stored.deployment_id
    """,
    # Another tool's run stores no users, so any run of the split may tell who is known.
    "_store.user_metrics": """
        with known as (
            select distinct split_id, user_key
            from _store.run_users inner join _store.runs using (run_id, batch)
        )
        select
            stored.*,
            case
                when runs.split_id in (select split_id from known) then known.user_key is not null
            end as is_known,
            null::integer as n_hits,
            null::double as reciprocal_rank
        from _store.user_metrics as stored
        left join _store.runs using (run_id)
        left join known on runs.split_id = known.split_id and stored.user_key = known.user_key
        order by stored.run_id, stored.user_key
    """,
}


def upgrade() -> None:
    for name, columns in NEW_TABLES.items():
        op.execute(f"create table {name} ({columns})")
    for name, added in NEW_COLUMNS.items():
        for column in added:
            op.execute(f"alter table {name} add column {column}")
    for name, rows in REBUILT_TABLES.items():
        op.execute(f"create or replace table {name} as {rows}")
