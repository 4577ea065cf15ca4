"""`make bench-rules`: measure the NDCG cost of variety and the audience lift on `online-retail`."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

import recsql
from benchmarks.lists import create_database
from benchmarks.measurement import get_data_directory, print_table

# The defaults were tuned on the month from 2011-10-09.
DEFAULT_CUTOFF = "2011-11-09"
_NEAR_DUPLICATE_SIMILARITY = 0.5
_ACTIVITY_HALF_LIFE_DAYS = 60
_MIN_BUYER_COUNT = 20
_SAMPLED_ITEM_COUNT = 40
_AUDIENCE_SIZE = 100


def compute_title_similarities(titles: pd.Series) -> pd.DataFrame:
    """Return TF-IDF cosine similarities of `titles`, a measure independent of the variety rule."""
    tokens = titles.fillna("").str.lower().str.findall(r"\w\w+").explode().dropna()
    rows = titles.index.get_indexer(tokens.index)
    columns = pd.factorize(tokens)[0]
    shape = (len(titles), columns.max() + 1)
    counts = sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape)
    vectors = counts * np.log(len(titles) / (counts > 0).sum(axis=0))
    vectors /= np.maximum(np.sqrt((vectors * vectors).sum(axis=1)), 1e-9)[:, None]
    return pd.DataFrame((vectors @ vectors.T).toarray(), titles.index, titles.index)


def report_variety(db: recsql.Database, targets: pd.DataFrame, values: tuple[float, ...]) -> None:
    similarities = compute_title_similarities(db.sql("from items").set_index("item_id").title)
    gains = 1 / np.log2(np.arange(2, 12))
    n_targets = targets.groupby("user_id").size()
    ideal_dcg = pd.Series(gains.cumsum()[n_targets.clip(upper=10) - 1], n_targets.index)
    rows = []
    for variety in values:
        recommendations = db.recommend(n_targets.index, variety=variety)
        hits = recommendations.merge(targets)
        dcg = pd.Series(gains[hits["rank"] - 1]).groupby(hits.user_id).sum()
        ndcg = (dcg / ideal_dcg).sum() / len(n_targets)
        items = similarities.index.get_indexer(pd.Index(recommendations.item_id)).reshape(-1, 10)
        pairwise = np.tril(similarities.to_numpy()[items[:, :, None], items[:, None, :]], -1)
        n_duplicates = (pairwise.max(axis=2) > _NEAR_DUPLICATE_SIMILARITY).sum(axis=1).mean()
        rows.append([f"{variety:g}", f"{n_duplicates:.2f}", f"{ndcg:.4f}"])
    print_table(["`--variety`", "Near-duplicates in 10", "NDCG@10"], rows)


def report_audiences(db: recsql.Database, targets: pd.DataFrame, cutoff: str) -> None:
    """Print the mean count of first-time buyers among the most active users and in an audience."""
    buyers_by_item = targets.groupby("item_id").user_id.agg(set)
    history = db.sql("select user_id, item_id, happened_at from event_history where weight > 0")
    age_days = (pd.Timestamp(cutoff) - history.happened_at).dt.days
    activity = (0.5 ** (age_days / _ACTIVITY_HALF_LIFE_DAYS)).groupby(history.user_id).sum()
    active_users = activity.sort_values(ascending=False).index
    eligible_items = buyers_by_item[buyers_by_item.map(len) >= _MIN_BUYER_COUNT]
    hit_counts = []
    for item_id, buyers in eligible_items.sample(_SAMPLED_ITEM_COUNT, random_state=0).items():
        baseline = active_users[~active_users.isin(history.user_id[history.item_id == item_id])]
        audience = db.audience(str(item_id)).user_id
        hit_counts.append(
            [len(buyers & set(users[:_AUDIENCE_SIZE])) for users in (baseline, audience)]
        )
    print_table(
        [f"Buyers among the {_AUDIENCE_SIZE} most active", "In an audience"],
        [[f"{mean:.2f}" for mean in np.mean(hit_counts, 0)]],
    )


def split_and_train(directory: Path, cutoff: str) -> tuple[recsql.Database, pd.DataFrame]:
    """Return a database trained up to `cutoff`, and the next month's new user-item pairs."""
    full_db = create_database(directory / "transactions.csv.gz", implicit=True)
    events = full_db.sql("select user_id, item_id, weight, happened_at as time from event_history")
    test = events[events.time.between(cutoff, pd.Timestamp(cutoff) + pd.DateOffset(months=1))]
    db = create_database(events[events.time < cutoff], directory / "products.csv", implicit=True)
    db.train("blend", all=True, top_n=0)
    seen_pairs = db.sql("select user_id, item_id from ratings")
    purchases = test[(test.weight > 0) & test.user_id.isin(seen_pairs.user_id)]
    pairs = purchases[["user_id", "item_id"]].drop_duplicates()
    pairs = pairs.merge(seen_pairs, "left", indicator=True)
    is_in_catalog = pairs.item_id.isin(db.sql("from items").item_id)
    targets = pairs[(pairs._merge == "left_only") & is_in_catalog]
    return db, targets.drop(columns="_merge")


def main() -> None:
    cutoff = sys.argv[1] if sys.argv[1:] else DEFAULT_CUTOFF
    db, targets = split_and_train(get_data_directory() / "online-retail", cutoff)
    report_variety(db, targets, (0, 0.25, 0.5, 1))
    report_audiences(db, targets, cutoff)


if __name__ == "__main__":
    main()
