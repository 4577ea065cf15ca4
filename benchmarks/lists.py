"""`make bench-lists`: evaluate blend on public datasets, under their published protocols."""

from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pandas as pd

import recsql
from benchmarks.measurement import THREAD_COUNT, get_data_directory, print_table, reset_database

type Row = list[str]

_SESSION_CASE_COUNT = 20_000


def create_database(*sources: Any, **ingest_options: Any) -> recsql.Database:
    db = recsql.Database(reset_database("lists"), threads=int(THREAD_COUNT))
    db.ingest(*sources, **ingest_options)
    return db


def train_model(db: recsql.Database, model: str, **options: Any) -> recsql.Run:
    run = db.train(model, **options)
    assert isinstance(run, recsql.Run)
    return run


def compare_with_baseline(protocol: str, db: recsql.Database, baseline: str, *metrics: str) -> Row:
    """Train blend and `baseline`, and return their `metrics` and the interval of the NDCG gap."""
    blend_run = train_model(db, "blend", at=20)
    baseline_run = train_model(db, baseline, at=20)
    leaderboard = db.runs().set_index("run_id")
    gap_column = "ndcg_liked_gap" if "liked" in metrics[0] else "ndcg_gap"
    gap_low = leaderboard[f"{gap_column}_low"][baseline_run.run_id]
    gap_high = leaderboard[f"{gap_column}_high"][baseline_run.run_id]

    def format_metrics(run: recsql.Run) -> str:
        return ", ".join(f"{run.metrics[name]:.4f}" for name in metrics)

    return [
        protocol,
        ", ".join(metrics),
        format_metrics(blend_run),
        f"{blend_run.fit_seconds:.0f}",
        f"`{baseline}` {format_metrics(baseline_run)}",
        f"{gap_low:.3f} to {gap_high:.3f}",
    ]


def compute_hit_ranks(db: recsql.Database, targets: pd.DataFrame, where: str | None = None) -> Any:
    """Return the ranks of the `targets` that are in their user's top 10 for the current history."""
    recommendations = db.recommend(targets.user_id, where=where)
    return recommendations.merge(targets.astype(str))["rank"].to_numpy()


def evaluate_beauty(directory: Path) -> list[Row]:
    events = pd.read_csv(directory / "events.csv")
    ingest_options = {"implicit": True, "time_column": "order"}
    recency_rank = events.groupby("user_id").cumcount(ascending=False)
    items_path = directory / "items.csv"
    db = create_database(events, items_path, **ingest_options)
    db.split(method="leave-last")
    rows = [compare_with_baseline("`beauty`, last event", db, "ease", "ndcg_at_10")]
    targets = events[recency_rank == 0]

    titled_items = pd.read_csv(items_path).merge(pd.read_csv(directory / "titles.csv"), how="left")
    for name, catalog in (("`beauty`", items_path), ("`beauty` with titles", titled_items)):
        db = create_database(events[recency_rank > 1], catalog, **ingest_options)
        db.split(method="leave-last")
        seconds = train_model(db, "blend", all=True, top_n=0).fit_seconds
        db.ingest(events[recency_rank == 1], append=True)
        ndcg = np.sum(1 / np.log2(1 + compute_hit_ranks(db, targets))) / len(targets)
        protocol = f"{name}, the papers' protocol"
        rows.append([protocol, "ndcg_at_10", f"{ndcg:.4f}", f"{seconds:.0f}"])

    warm_events = events[(recency_rank > 0) & (events.item_id % 10 > 0)]
    db = create_database(warm_events, titled_items, **ingest_options)
    db.split(method="leave-last")
    seconds = train_model(db, "blend", all=True, top_n=0).fit_seconds
    known_users = db.sql("select distinct user_id::int as user_id from ratings").user_id
    cold_targets = targets[targets.item_id % 10 == 0]
    known_user_targets = cold_targets[cold_targets.user_id.isin(known_users)]
    recall = len(compute_hit_ranks(db, known_user_targets, "n_ratings = 0")) / len(cold_targets)
    protocol = "`beauty` with titles, new items"
    rows.append([protocol, "recall_at_10", f"{recall:.4f}", f"{seconds:.0f}"])
    return rows


def evaluate_gowalla(directory: Path) -> list[Row]:
    sources = [directory / "train.txt", directory / "test.txt"]
    db = create_database(sources, implicit=True, layout="lists")
    db.split(test_file=directory / "test.txt", layout="lists")
    metrics = ("recall_per_user_at_20", "ndcg_at_20")
    return [compare_with_baseline("`gowalla`", db, "implicit-als", *metrics)]


def evaluate_diginetica(directory: Path) -> list[Row]:
    """Predict a sample of test clicks, each from the preceding clicks of its session."""
    test_clicks = pd.read_csv(directory / "test.csv.gz", dtype=str)
    train_clicks = pd.read_csv(directory / "train.csv.gz").rename(columns={"session_id": "user_id"})
    db = create_database(train_clicks, implicit=True, repeats=True, time_column="order")
    seconds = train_model(db, "blend", all=True, top_n=0).fit_seconds
    test_clicks["position"] = test_clicks.groupby("session_id").cumcount()
    cases = test_clicks[test_clicks.position > 0].sample(_SESSION_CASE_COUNT, random_state=0)
    cases["user_id"] = "case" + cases.index.astype(str)
    prefixes = cases.drop(columns="item_id").merge(test_clicks, on="session_id")
    prefixes = prefixes[prefixes.position_y < prefixes.position_x]
    prefixes = prefixes.sort_values(["user_id", "position_y"])
    db.ingest(
        prefixes[["user_id", "item_id"]], append=True, accept_changes=True, time_column="order"
    )
    ranks = db.recommend(cases.user_id, 20).merge(cases)["rank"]
    scores = f"{len(ranks) / len(cases):.4f}, {(1 / ranks).sum() / len(cases):.4f}"
    return [["`diginetica`", "hit_rate_at_20, mrr_at_20", scores, f"{seconds:.0f}"]]


def evaluate_online_retail(directory: Path) -> list[Row]:
    sources = (directory / "transactions.csv.gz", directory / "products.csv")
    db = create_database(*sources, implicit=True, repeats=True)
    db.split(method="leave-last")
    rows = [compare_with_baseline("`online-retail`, last order", db, "buy-again", "ndcg_at_10")]
    for repeats, baseline in ((True, "buy-again"), (False, "ease")):
        db.ingest(repeats=repeats)
        db.split()
        protocol = f"`online-retail`, `global-time`, {'with' if repeats else 'no'} repeats"
        rows.append(compare_with_baseline(protocol, db, baseline, "ndcg_at_10"))
    return rows


def report_complete_journey(directory: Path) -> None:
    """Print the NDCG and file size after `run` on long histories and a large catalog."""
    column_names = {"household_id": "user", "product_id": "item", "transaction_timestamp": "time"}
    events = duckdb.read_parquet(str(directory / "transactions.parquet")).df()[[*column_names]]
    db = recsql.Database(reset_database("lists"), threads=int(THREAD_COUNT))
    items_path = directory / "products.parquet"
    db.run(events.rename(columns=column_names), items_path, implicit=True, repeats=True)
    values = [f"{db.runs().ndcg_at_10.max():.4f}", f"{db.path.stat().st_size / 1e6:.0f}"]
    print_table(["Data", "NDCG@10", "File, MB"], [["`complete-journey`", *values]])


def evaluate_movielens(directory: Path) -> list[Row]:
    db = create_database(directory)
    db.split(no_filter=True)
    return [compare_with_baseline(f"`{directory.name}`", db, "ease", "ndcg_liked_at_10")]


def report_genre_overlap(directory: Path) -> None:
    """Print the mean Jaccard index of genres between the top 100 items and their similar items."""
    db = create_database(directory)
    overlap_query = """
        select avg(
            len(list_intersect(source.genres, neighbor.genres)) / len(list_distinct(all_genres))
        )
        from similar_items($item) as matches
        join items as neighbor using (item_id)
        cross join items as source,
            (select source.genres || neighbor.genres as all_genres)
        where source.item_id = $item
    """
    top_items_query = "select item_id from items order by n_ratings desc, 1 limit 100"
    rows = []
    for model in ("ease", "blend", "bayes"):
        db.train(model, all=True, top_n=0)
        with duckdb.connect(db.path, read_only=True) as connection:
            overlaps = [
                connection.execute(overlap_query, {"item": item_id}).fetchall()
                for (item_id,) in connection.sql(top_items_query).fetchall()
            ]
        rows.append([f"`{model}`", f"{np.mean(overlaps):.2f}"])
    print_table(["Similar films", "Genre overlap"], rows)


def main() -> None:
    data_directory = get_data_directory()
    rows = [
        *evaluate_movielens(data_directory / "ml-100k"),
        *evaluate_movielens(data_directory / "ml-latest-small"),
        *evaluate_beauty(data_directory / "beauty"),
        *evaluate_gowalla(data_directory / "gowalla"),
        *evaluate_diginetica(data_directory / "diginetica"),
        *evaluate_online_retail(data_directory / "online-retail"),
    ]
    columns = ["Data", "Metric", "`blend`", "Fit seconds", "Next best", "Lead in NDCG@10 (95 %)"]
    print_table(columns, rows)
    report_genre_overlap(data_directory / "ml-latest-small")
    report_complete_journey(data_directory / "complete-journey")


if __name__ == "__main__":
    main()
