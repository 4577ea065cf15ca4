"""`make bench-newcomers`: evaluate cold start, for new users with attributes and for new items."""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.lists import Row, create_database, train_model
from benchmarks.measurement import get_data_directory, print_table


def compute_mean_ndcg(recommendations: pd.DataFrame, targets: pd.DataFrame) -> float:
    """Return the mean NDCG@10 over the users in `targets`, whose rows are all relevant."""
    hits = recommendations.merge(targets)
    dcg = (1 / np.log2(1 + hits["rank"])).groupby(hits.user_id).sum()
    cumulative_gains = np.cumsum(1 / np.log2(np.arange(2, 12)))
    target_counts = targets.groupby("user_id").size()
    ideal_dcg = target_counts.map(lambda count: cumulative_gains[min(count, 10) - 1])
    return float((dcg / ideal_dcg).fillna(0).mean())


def evaluate_new_users(directory: Path, remainder: int = 0) -> list[Row]:
    """Hold out all events of the users with `id % 5 == remainder`, leaving only their country."""
    sales = pd.read_csv(directory / "transactions.csv.gz", dtype={"CustomerID": "Int64"})
    # Exclude postage, which is not a product and would leak whether a user is abroad.
    sales = sales[sales.CustomerID.notna() & sales.StockCode.str.match(r"\d")]
    sales = sales[sales.Quantity > 0]
    countries = sales.groupby("CustomerID").Country.first()
    is_new = sales.CustomerID % 5 == remainder
    db = create_database(sales[~is_new], users=countries.reset_index(), implicit=True)
    popular_run_id = train_model(db, "popular", all=True, top_n=0).run_id
    blend_run_id = train_model(db, "blend", all=True, top_n=0).run_id
    is_abroad = sales.CustomerID.map(countries) != "United Kingdom"
    rows = []
    for name, test_mask in (("all", is_new), ("outside the UK", is_new & is_abroad)):
        targets = sales[test_mask][["CustomerID", "StockCode"]].drop_duplicates().astype(str)
        targets.columns = pd.Index(["user_id", "item_id"])
        user_ids = targets.user_id.unique().tolist()
        popular_ndcg = compute_mean_ndcg(db.recommend(user_ids, run=popular_run_id), targets)
        country_ndcg = compute_mean_ndcg(db.recommend(user_ids, run=blend_run_id), targets)
        fallback_list = db.recommend("nobody", run=blend_run_id)
        fallback_lists = fallback_list.merge(pd.Series(user_ids, name="user_id"), "cross")
        fallback_ndcg = compute_mean_ndcg(fallback_lists, targets)
        scores = [f"{ndcg:.3f}" for ndcg in (popular_ndcg, fallback_ndcg, country_ndcg)]
        rows.append([name, *scores, f"{country_ndcg / popular_ndcg:.2f}"])
    return rows


def evaluate_new_items(directory: Path, cutoff: str = "2011-11-09") -> list[Row]:
    """Evaluate items first sold in the month after `cutoff`, from a first or a later item file."""
    full_db = create_database(directory / "transactions.csv.gz", implicit=True)
    events = full_db.sql("select user_id, item_id, weight, happened_at as time from event_history")
    products = pd.read_csv(directory / "products.csv", dtype={"StockCode": str})
    train = events[events.time < cutoff]
    test = events[events.time.between(cutoff, pd.Timestamp(cutoff) + pd.DateOffset(months=1))]
    seen_pairs = train[["user_id", "item_id"]].drop_duplicates()
    targets = test[["user_id", "item_id"]].drop_duplicates()
    targets = targets[targets.user_id.isin(train.user_id)].merge(seen_pairs, "left", indicator=True)
    targets = targets[targets.pop("_merge") == "left_only"]
    new_items = test.item_id[~test.item_id.isin(train.item_id)]
    initial_catalogs = {"first": products, "later": products[~products.StockCode.isin(new_items)]}
    rows = []
    for name, initial_catalog in initial_catalogs.items():
        db = create_database(train, initial_catalog, implicit=True)
        db.ingest(items=products)
        train_model(db, "blend", all=True, top_n=0)
        recommendations = db.recommend(targets.user_id.unique())
        fractions = [
            f"{frame.item_id.isin(new_items).mean():.2%}" for frame in (targets, recommendations)
        ]
        rows.append([name, *fractions, f"{compute_mean_ndcg(recommendations, targets):.4f}"])
    return rows


def evaluate_user_attributes(directory: Path, users_path: Path) -> list[Row]:
    """Evaluate the default split with no user attributes, shuffled ones, and the real ones."""
    real_users = pd.read_csv(users_path)
    shuffled_ids = np.random.default_rng(0).permutation(real_users.user_id)
    shuffled_users = real_users.assign(user_id=shuffled_ids)
    rows = []
    for name, users in (("none", None), ("shuffled", shuffled_users), ("real", real_users)):
        db = create_database(directory, users=users)
        db.split()
        rmse = train_model(db, "bayes", top_n=0).metrics["rmse"]
        ndcg = train_model(db, "blend").metrics["ndcg_liked_at_10"]
        rows.append([name, f"{rmse:.4f}", f"{ndcg:.4f}"])
    return rows


def main() -> None:
    data_directory = get_data_directory()
    print_table(
        ["New customers", "`popular`", "`blend`, unknown", "`blend`, by country", "× `popular`"],
        evaluate_new_users(data_directory / "online-retail"),
    )
    print_table(
        ["Item file", "Purchases", "Slots", "NDCG@10"],
        evaluate_new_items(data_directory / "online-retail"),
    )
    print_table(
        ["`ml-100k`'s attributes", "`bayes` RMSE", "`blend` NDCG@10, liked"],
        evaluate_user_attributes(data_directory / "ml-100k", data_directory / "ml-100k-users.csv"),
    )


if __name__ == "__main__":
    main()
