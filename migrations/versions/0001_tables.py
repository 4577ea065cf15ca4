"""The tables that hold data. docs/architecture.md says what each is for.

There are no primary keys, foreign keys or indexes: in DuckDB they make a bulk insert ten times
slower and larger, and they block later changes to a table. Learned numbers are left
uncompressed: they would shrink little, and unpacking them would double the time of `recommend`.
"""

from alembic import op

revision = "0001"
down_revision = None

TABLES = {
    "_store.batches": """
        batch integer not null,
        source varchar not null,
        ingested_at timestamp not null,
        is_implicit boolean not null,
        unrated_value double,
        n_rows bigint not null,
        n_loaded bigint not null,
        n_superseded bigint not null,
        n_unrated bigint not null,
        n_rejected bigint not null,
        n_already_stored bigint not null
    """,
    "_store.rejected_rows": """
        batch integer not null,
        source varchar not null,
        line bigint not null,
        column_name varchar,
        value varchar,
        reason varchar not null,
        row_text varchar
    """,
    "_store.users": """
        user_key integer not null,
        user_id varchar not null,
        id_number hugeint,
        last_batch integer not null
    """,
    "_store.items": """
        item_key integer not null,
        item_id varchar not null,
        id_number hugeint,
        title varchar,
        genres varchar[] not null,
        n_ratings bigint not null
    """,
    "_store.history": """
        user_key integer not null,
        item_key integer not null,
        rating double,
        moment bigint not null,
        is_timed boolean not null,
        batch integer not null,
        superseded_in integer
    """,
    "_store.splits": """
        split_id integer not null,
        name varchar not null,
        family varchar not null,
        parent_id integer,
        method varchar not null,
        settings json not null,
        is_filtered boolean not null,
        batch integer not null,
        is_current boolean not null,
        created_at timestamp not null
    """,
    "_store.held_out": """
        split_id integer not null,
        user_key integer not null,
        item_key integer not null,
        rating double not null,
        moment bigint not null,
        is_timed boolean not null
    """,
    "_store.split_items": """
        split_id integer not null,
        item_key integer not null,
        n_train bigint not null,
        n_test bigint not null,
        is_kept boolean not null
    """,
    "_store.runs": """
        run_id integer not null,
        model varchar not null,
        params json not null,
        split_id integer,
        first_fold_run_id integer not null,
        batch integer not null,
        seed bigint not null,
        started_at timestamp not null,
        fit_seconds double not null,
        shape varchar not null,
        settings json not null,
        answers varchar[] not null,
        is_for_lists boolean not null,
        min_support integer not null,
        mean_rating double not null,
        min_rating double not null,
        max_rating double not null
    """,
    "_store.run_users": """
        run_id integer not null,
        user_key integer not null,
        batch integer not null,
        baseline_bias double not null,
        bias float not null,
        vector float[] using compression uncompressed
    """,
    "_store.run_items": """
        run_id integer not null,
        item_key integer not null,
        item_index integer not null,
        support integer not null,
        baseline_bias double not null,
        bias float not null,
        vector float[] using compression uncompressed
    """,
    "_store.run_arrays": """
        run_id integer not null,
        name varchar not null,
        dimensions integer[] not null,
        entries double[] not null
    """,
    "_store.item_weights": """
        run_id integer not null,
        source_slot bigint not null,
        item_key integer not null using compression uncompressed,
        weight float not null using compression uncompressed
    """,
    "_store.shortlists": """
        run_id integer not null,
        user_key integer not null,
        batch integer not null,
        item_key integer not null,
        score float not null
    """,
    "_store.training_log": """
        run_id integer not null,
        epoch integer not null,
        loss double not null,
        seconds double not null
    """,
    "_store.predictions": """
        run_id integer not null,
        user_key integer not null,
        item_key integer not null,
        rating double not null,
        prediction double not null using compression uncompressed,
        sd float,
        is_fallback boolean not null
    """,
    "_store.recommendations": """
        run_id integer not null,
        user_key integer not null,
        rank integer not null,
        item_key integer not null,
        score float not null,
        is_fallback boolean not null
    """,
    "_store.user_metrics": """
        run_id integer not null,
        user_key integer not null,
        n_test integer not null,
        absolute_error double,
        squared_error double,
        ndcg double
    """,
    "_store.trials": """
        search_id integer not null,
        trial integer not null,
        model varchar not null,
        params json not null,
        split_id integer not null,
        metric varchar not null,
        value double,
        seconds double not null,
        run_id integer
    """,
    "_store.catalog": """
        name varchar not null,
        kind varchar not null,
        digest varchar not null
    """,
    "main.metrics": """
        run_id integer not null,
        metric varchar not null,
        value double not null
    """,
}


def upgrade() -> None:
    for name, columns in TABLES.items():
        op.execute(f"create table {name} ({columns})")
    op.execute("comment on table main.metrics is 'One row per run and metric.'")
    # Sequences, so that the id of a dropped run or split never names another one.
    op.execute("create sequence _store.run_ids")
    op.execute("create sequence _store.split_ids")
