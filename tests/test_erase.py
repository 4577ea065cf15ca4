"""`erase` removes a user from all tables and from the bytes of the file, and nothing else."""

import shutil
import signal
import subprocess
import sys
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import duckdb
import pandas as pd
import pytest
from helpers import (
    build_frame,
    digest_tables,
    expect_cli_error,
    fetch_rows,
    generate_events,
    generate_ratings,
    run_cli,
    run_cli_json,
    run_during_fit,
)

import recsql
from recsql.common.errors import OptionError
from recsql.recommend.loaded_run import LoadedRun
from recsql.store import runs, spool
from recsql.store.spool import Event, Spool

USER_ID = "ann.q7@example.org"
VIEWS = ("event_history", "train", "test", "predictions", "recommendations", "user_factors")


def list_sidecar_files(db):
    return sorted(path.name for path in db.path.parent.glob(f"{db.path.name}.*"))


@pytest.mark.slow
def test_erase_preserves_results_of_other_users_in_every_run(trained, run_ids):
    def fetch_other_users_rows():
        return [
            fetch_rows(trained, f"from {view} where user_id != '7' order by all") for view in VIEWS
        ]

    def fetch_recommendations():
        recommend_query = "select item_id, round(score, 4) from recommend(8, 5, ?)"
        unaffected_run_ids = (run_id for name, run_id in run_ids.items() if "knn" not in name)
        return [fetch_rows(trained, recommend_query, [run_id]) for run_id in unaffected_run_ids]

    def find_uncompressed_columns():
        query = """select column_name from pragma_storage_info('_store.item_weights')
            where compression = 'Uncompressed' and segment_type != 'VALIDITY' group by all"""
        return set(fetch_rows(trained, query))

    before = fetch_other_users_rows()
    recommendations = fetch_recommendations()
    uncompressed_columns = find_uncompressed_columns()
    [(user_key,)] = fetch_rows(trained, "select user_key from _store.users where user_id = '7'")
    assert trained.erase(user=7).n_events == (generate_ratings().user == 7).sum()
    assert (fetch_other_users_rows(), fetch_recommendations()) == (before, recommendations)
    assert find_uncompressed_columns() >= uncompressed_columns
    user_tables_query = """select table_name from duckdb_columns()
        semi join duckdb_tables() using (table_oid) where column_name = 'user_key'"""
    for (table,) in fetch_rows(trained, user_tables_query):
        assert not fetch_rows(trained, f"from _store.{table} where user_key = {user_key}")
    with trained._file.read() as session:
        for run in runs.list_runs(session):
            assert len(LoadedRun.load(session, run).users) == 59
    trained.deploy(run_ids["user-knn"])
    trained.ingest(
        build_frame((99, 1, 4.0, 1_700_000_000), (99, 2, 1.0, 1_700_000_000)), append=True
    )
    assert len(trained.recommend(99, 3)) == 3
    assert trained.train("baseline").run_id == len(run_ids) + 1


@pytest.mark.slow
def test_counts_match_database_without_erased_users(events, empty):
    split_options = {"method": "global-time", "cutoff": "2020-09-14 18:00", "name": "cut"}
    events.split(**split_options)
    events.erase(user=[3, "4"])
    empty.ingest(generate_events().query("user not in (3, 4)"), implicit=True)
    empty.split(**split_options)
    for query in (
        "select item_id, n_ratings from items where n_ratings > 0 order by all",
        "select columns('^n_') from split_stats where split = 'cut'",
    ):
        assert fetch_rows(events, query) == fetch_rows(empty, query)


@pytest.mark.slow
def test_erase_removes_id_bytes_and_preserves_user_defined_objects(empty):
    lines = [
        f"1,{USER_ID},4",
        f"2,{USER_ID},oops",
        f"3,{USER_ID},4,5",
        f"2,jo.{USER_ID[:6]},x",
        f"4,bo,{USER_ID}",
    ]
    source = Path(f"{USER_ID}.csv")
    source.write_text("\n".join(["item,user,rating", "1,bo,3", "2,bo,5", *lines]))
    empty.ingest(source, skip_bad_rows=True)
    with duckdb.connect(empty.path) as connection:
        connection.execute("""
            create schema crm; create sequence ids; create type mood as enum ('good');
            create table crm.people (id int primary key default nextval('ids'), name text, m mood);
            create table crm.notes (id int references crm.people (id), twice as (2 * id));
            insert into crm.people (name) values ('bo'); insert into crm.notes values (1);
            create index by_name on crm.people (name); comment on table crm.people is 'Mine';
            create view names as select name from test.crm.people; create macro up(x) as x + 1;
        """)
    empty.path.chmod(0o640)
    Path("link.duckdb").symlink_to(empty.path)
    assert USER_ID.encode() in empty.path.read_bytes()
    result = recsql.Database("link.duckdb").erase(USER_ID)
    assert (result.n_events, result.n_rejected_rows, result.still_in) == (1, 2, [])
    assert USER_ID.encode() not in empty.path.read_bytes()
    assert Path("link.duckdb").is_symlink()
    assert (empty.path.stat().st_mode & 0o777, list_sidecar_files(empty)) == (0o640, [])
    rejected_rows = fetch_rows(empty, "select row_text from rejected_rows order by line")
    assert rejected_rows == [("2,jo.ann.q7,x",), ("4,bo,[erased]",)]
    with duckdb.connect(empty.path) as connection:
        [actual] = connection.execute("""
            select nextval('ids'), up(1), (from names), (select twice from crm.notes),
                (select index_name from duckdb_indexes()),
                (select comment from duckdb_tables() where table_name = 'people'),
                (select tags['storage_version'] from duckdb_databases() where not internal)
        """).fetchall()
    assert actual == (2, 2, "bo", 2, "by_name", "Mine", "v1.4.0+")
    assert "also occurs in crm.people," in run_cli(empty, "erase", "--user", "bo").stderr


@pytest.mark.slow
@pytest.mark.parametrize("header", ["user,item,rating\n", ""])
def test_id_in_non_user_column_does_not_delete_rejected_row(empty, header):
    Path("r.csv").write_text(f"{header}1,2,3\n2,1,4\n1,2,x\n2,1,y\n9,1,z\n")
    empty.ingest("r.csv", skip_bad_rows=True)
    empty.erase([2, 9])
    assert fetch_rows(empty, "select row_text from rejected_rows") == [("1,2,x",)]


@pytest.mark.slow
def test_rejected_row_is_erased_when_source_added_no_events(empty):
    for name, bad_row in (("first.csv", ""), ("again.csv", f"{USER_ID},1,x")):
        Path(name).write_text(f"user,item,rating\nbo,1,3\nbo,2,4\n{bad_row}")
        empty.ingest(name, skip_bad_rows=True, append=True)
    assert empty.erase(USER_ID).n_rejected_rows == 1
    assert USER_ID.encode() not in empty.path.read_bytes()


@pytest.mark.slow
def test_unknown_id_erases_no_user(db):
    before = digest_tables(db)
    assert "no user '07'" in expect_cli_error(db, "erase", "--user", 7, "--user", "07")
    assert (digest_tables(db), list_sidecar_files(db)) == (before, [])
    assert db.erase("07", skip_unknown=True).n_users == 0
    changed_tables = {name for name, digest in digest_tables(db).items() if digest != before[name]}
    assert (changed_tables, list_sidecar_files(db)) == ({"erased_users"}, [])
    result = run_cli(db, "erase", "--user", 7, "--user", "07", "--skip-unknown")
    assert "Erased users: 1." in result.stdout
    assert "no such user: '07'" in result.stderr
    assert not fetch_rows(db, "from ratings where user_id = '7'")


ORDERS_CSV = """name,address,user,item,rating,time
Bo,1 Low Rd,12.0,1,3,2020-01-01
Ann Lee,9 High St,{id},1,4,2020-01-01
Ann Lee,9 High St,{id},only-hers,4,2020-01-02
Ann Lee,9 High St,{id},2,oops,2020-01-03
Ann Lee,"9 High St, Old Town X",{id},2,oops,2020-01-03
Ann Lee,9 High St Old Town,{id}
Bo,1 Low Rd,12.0,2,oops,2020-01-03
"""


@pytest.mark.slow
@pytest.mark.parametrize(("raw_id", "user"), [("17850.0", "17850"), (USER_ID, USER_ID)])
def test_erased_rows_are_not_restored_by_overlapping_export(empty, raw_id, user):
    orders = ORDERS_CSV.format(id=raw_id)
    Path("old.csv").write_text(orders)
    empty.ingest("old.csv", skip_bad_rows=True)
    assert empty.erase(user).n_rejected_rows == 3
    assert empty.ingest("old.csv", skip_bad_rows=True).n_erased == 5
    Path("new.csv").write_text(orders + "Bo,1 Low Rd,12.0,3,5,2020-02-01\n")
    summary = empty.ingest("new.csv", skip_bad_rows=True, append=True)
    assert (summary.n_rows, summary.n_erased, summary.n_rejected, summary.n_loaded) == (8, 5, 1, 1)
    assert summary.n_users == 1
    assert fetch_rows(empty, "select n_erased from ingests order by batch") == [(0,), (5,)]
    assert not any(text.encode() in empty.path.read_bytes() for text in (user, "High St"))


@pytest.mark.slow
def test_misaligned_row_is_erased_and_mask_survives_reingest(empty):
    Path("r.csv").write_text(
        f"user,item,rating\nbo,1,3\n{USER_ID},1,4\nAnn Lee,{USER_ID},\nbo,2,{USER_ID}\n"
    )
    empty.ingest("r.csv", skip_bad_rows=True)
    empty.erase(USER_ID)
    empty.ingest("r.csv", skip_bad_rows=True, append=True)
    assert fetch_rows(empty, "select row_text from rejected_rows") == [("bo,2,[erased]",)]


@pytest.mark.slow
def test_only_events_provably_after_erasure_are_loaded(empty):
    hour = 3600
    now = int(time.time())
    future_event = (USER_ID, 2, 4, now + hour)
    empty.ingest(build_frame(("bo", 1, 3, now), (USER_ID, 1, 4, now - hour), future_event))
    empty.erase(USER_ID)
    untimed_summary = empty.ingest(build_frame((USER_ID, 3, 4)), append=True, accept_changes=True)
    assert (untimed_summary.n_erased, untimed_summary.n_users, untimed_summary.sample_user) == (
        1,
        0,
        None,
    )
    later_summary = empty.ingest(
        build_frame(future_event, (USER_ID, 4, 4, now + 2 * hour)), append=True
    )
    assert (later_summary.n_erased, later_summary.n_loaded) == (1, 1)
    assert fetch_rows(empty, "select item_id from ratings where user_id = ?", [USER_ID]) == [("4",)]


YEAR_2072 = 3_230_000_000


def fetch_item_ids(db, user):
    return [
        row[0] for row in fetch_rows(db, "select item_id from ratings where user_id = ?", [user])
    ]


@pytest.mark.slow
def test_future_dated_event_is_skipped_and_does_not_block_later_events(empty):
    now = int(time.time())
    export = [("bo", 1, 3, now - 99), (USER_ID, 1, 4, now - 99), (USER_ID, 2, 4, YEAR_2072)]
    empty.ingest(build_frame(*export))
    empty.erase(USER_ID)
    unstored_event = (USER_ID, 3, 4, YEAR_2072 + 1)
    summary = empty.ingest(
        build_frame(*export, unstored_event, (USER_ID, 4, 5, now + 60)), append=True
    )
    assert (summary.n_erased, fetch_item_ids(empty, USER_ID)) == (3, ["4"])


@pytest.mark.slow
@pytest.mark.parametrize("offset_hours", [1, 5.75, 14])
def test_erased_events_are_skipped_in_any_time_zone(empty, offset_hours):
    now = int(time.time())
    export = build_frame(
        ("bo", 1, 3, now - 60), (USER_ID, 1, 4, now - 60), (USER_ID, 2, 4, now + 5 * 86400)
    )
    empty.ingest(export)
    empty.erase(USER_ID)
    shifted_export = export.assign(time=export.time + int(offset_hours * 3600))
    assert empty.ingest(shifted_export, append=True).n_erased == 2
    assert fetch_item_ids(empty, USER_ID) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("suffix", "expected"), [("", ["2"]), ("Z", ["1", "2"]), ("+00:00", ["1", "2"])]
)
def test_naive_timestamp_near_erasure_is_treated_as_earlier(db, suffix, expected):
    db.erase(USER_ID, skip_unknown=True)
    lines = ["user,item,rating,time"]
    for item, hours in ((1, 9), (2, 15)):
        row_time = datetime.now(UTC) + timedelta(hours=hours)
        lines.append(f"{USER_ID},{item},4,{row_time:%Y-%m-%d %H:%M:%S}{suffix}")
    Path("export.csv").write_text("\n".join(lines))
    db.ingest("export.csv", append=True)
    assert sorted(fetch_item_ids(db, USER_ID)) == expected


@pytest.mark.slow
def test_every_source_type_reports_whether_timestamps_have_offset(db):
    db.erase(USER_ID, skip_unknown=True)
    aware_frame = build_frame((USER_ID, 1, 4, pd.Timestamp.now("UTC") + timedelta(hours=9)))
    naive_frame = aware_frame.assign(time=aware_frame.time.dt.tz_localize(None))
    duckdb.from_df(naive_frame).to_parquet("naive.parquet")
    naive_frame.astype({"time": str}).to_json("naive.jsonl", orient="records", lines=True)
    naive_frame.to_csv("naive.csv.gz", index=False)
    sources = [naive_frame, "naive.parquet", "naive.jsonl", "naive.csv.gz"]
    assert db.ingest(sources, append=True).n_erased == len(sources)
    assert db.ingest(query="from 'naive.parquet'", append=True).n_erased == 1
    assert db.ingest(aware_frame, append=True).n_loaded == 1


@pytest.mark.slow
@pytest.mark.parametrize("is_remote", [False, True])
def test_user_known_only_to_replica_is_erased_despite_clock_skew(db, is_remote):
    replica = db.publish("replica.duckdb")
    if is_remote:
        replica = Path(shutil.copy(replica, "remote.duckdb"))
    next_hour = spool.get_current_time_us() + 3_600_000_000
    with closing(Spool.from_database(replica)) as event_spool:
        event_spool.append_rows(
            [(None, Event(user, "1", next_hour, 4.0)) for user in (USER_ID, "bo")]
        )
    db.erase(USER_ID, skip_unknown=is_remote)
    summary = db.ingest(spool.get_spool_path(replica))
    assert (summary.n_rows, summary.n_erased, summary.n_loaded) == (2, 1, 1)
    assert USER_ID.encode() not in db.path.read_bytes()


@pytest.mark.slow
def test_events_spooled_after_erasure_are_stored(db):
    Spool.from_database(db.path).close()
    db.erase(7)
    with closing(Spool.from_database(db.path)) as event_spool:
        event_spool.append_rows([(None, Event("7", "1", spool.get_current_time_us(), 4.0))])
    db.take_in_spool()
    assert fetch_item_ids(db, "7") == ["1"]


def test_erase_accepts_single_column_dataframe(db):
    with pytest.raises(OptionError, match="one column"):
        db.erase(pd.DataFrame([[1, 2]]), skip_unknown=True)
    with pytest.raises(OptionError, match="id of each user"):
        db.erase(pd.DataFrame({"id": [1, None]}), skip_unknown=True)
    assert db.erase(pd.DataFrame({1: [7, 8]})).n_users == 2
    assert fetch_rows(db, "select user_id from users where user_id in ('1', '7', '8')") == [("1",)]


@pytest.mark.slow
@pytest.mark.parametrize("is_restored", [False, True])
def test_previous_versions_of_user_attributes_are_erased(db, is_restored):
    for city in ("Oldtown-on-Sea", "Newtown-on-Sea"):
        db.ingest(
            users=pd.DataFrame({"user": [USER_ID, "1", "2"], "city": [city, "Leeds", "York"]})
        )
    backup = db.publish("backup.duckdb")
    assert b"Oldtown" in backup.read_bytes()
    db.erase(USER_ID)
    if is_restored:
        db.restore(backup)
    content = db.path.read_bytes()
    assert [text for text in (USER_ID.encode(), b"Oldtown", b"Newtown") if text in content] == []


@pytest.mark.slow
def test_id_in_scenario_or_view_is_reported(db):
    db.train("baseline", all=True)
    db.scenario("not-7s", where="item_id not in (select item_id from ratings where user_id = '7')")
    db.scenario("short", n=7)
    with duckdb.connect(db.path) as connection:
        connection.execute("create view vip as from ratings where user_id = '7'")
    assert db.erase(7).still_in == ["the scenario not-7s", "the view vip"]


@pytest.mark.slow
@pytest.mark.parametrize("model", ["user-knn", "item-knn"])
def test_knn_lists_match_database_without_erased_user(empty, model):
    ratings = generate_ratings()
    reference_db = recsql.Database("reference.duckdb")
    for db, source in ((empty, ratings), (reference_db, ratings.query("user != 7"))):
        db.ingest(source)
        db.train(model, all=True, min_support=1)
        db.ingest(build_frame((8, 40, 5, 1_700_000_000), (99, 1, 4, 1_700_000_000)), append=True)
    empty.erase(7)
    for user in (1, 8, 99):
        recommend_query = f"select item_id, round(score, 4) from recommend({user})"
        assert fetch_rows(empty, recommend_query) == fetch_rows(reference_db, recommend_query)
    actual_rows = run_cli_json(empty, "recommend", "--all-users")
    expected = run_cli_json(reference_db, "recommend", "--all-users")
    assert [row["item_id"] for row in actual_rows] == [row["item_id"] for row in expected]


@pytest.mark.slow
def test_ingest_and_drop_work_after_erasure(db):
    n_events = db.erase(60).n_events
    before = fetch_rows(db, "from ratings order by all")
    assert db.ingest(generate_ratings().query("user != 60"), append=True).n_loaded == 0
    assert db.ingest(generate_ratings(), append=True).n_erased == n_events
    assert db.ingest(build_frame((60, 1, 4, int(time.time()) + 60)), append=True).n_loaded == 1
    assert not fetch_rows(db, "from train where user_id = '60'")
    db.drop(ingest=fetch_rows(db, "select max(batch) from ingests")[0][0])
    assert fetch_rows(db, "from ratings order by all") == before


@pytest.mark.slow
@pytest.mark.parametrize("command", ["train", "refresh"])
def test_fit_is_rejected_if_user_is_erased_during_training(db, monkeypatch, command):
    db.train("baseline", all=True)
    run_during_fit(monkeypatch, lambda: db.erase(60))
    with pytest.raises(recsql.RecsqlError, match="erased while"):
        if command == "train":
            db.train("baseline")
        else:
            db.refresh()
    assert fetch_rows(db, "select run_id from runs") == [(1,)]


KILLED_ERASE_SCRIPT = """
import os, pathlib, sys, recsql
replace = pathlib.Path.replace
def kill_at_replace(*paths):
    if sys.argv[2] == "after":
        replace(*paths)
    os.kill(os.getpid(), 9)
pathlib.Path.replace = kill_at_replace
recsql.Database(sys.argv[1]).erase(7)
"""


@pytest.mark.slow
@pytest.mark.parametrize("kill_timing", ["before", "after"])
def test_killed_erase_leaves_old_or_new_file(db, kill_timing):
    expected_db = recsql.Database(shutil.copy(db.path, "expected.duckdb"))
    if kill_timing == "after":
        expected_db.erase(7)
    process = subprocess.run(
        [sys.executable, "-c", KILLED_ERASE_SCRIPT, db.path, kill_timing], check=False
    )
    assert process.returncode == -signal.SIGKILL
    actual_digests = digest_tables(db)
    expected_digests = digest_tables(expected_db)
    # Each database has its own random salt, so only the row counts of this table match.
    assert actual_digests.pop("erased_users")[0][0] == expected_digests.pop("erased_users")[0][0]
    assert actual_digests == expected_digests
    Path(f"{db.path}.tmp").mkdir()
    Path(f"{db.path}.tmp/duckdb_temp_storage_S32K-0.tmp").write_text("spilled")
    db.erase(8)
    assert list_sidecar_files(db) == []
