"""`make bench-goals`: evaluate the prediction of purchases from view and cart events."""

from pathlib import Path

import recsql
from benchmarks import events
from benchmarks.lists import Row, create_database, train_model
from benchmarks.measurement import get_data_directory, print_table

INGEST_OPTIONS = {"implicit": True, "kind_weights": "view=1,cart=3,buy=10"}
MODELS = ("popular", "considered", "blend")


def evaluate_models(label: str, db: recsql.Database) -> Row:
    row = [label]
    for model in MODELS:
        metrics = train_model(db, model).metrics
        row.append(f"{metrics['hit_rate_at_10']:.3f}, {metrics['ndcg_at_10']:.3f}")
    return row


def evaluate_taobao(directory: Path) -> Row:
    db = create_database([directory / "train.csv.gz", directory / "test.csv"], **INGEST_OPTIONS)
    db.split(test_file=directory / "test.csv")
    return evaluate_models("`taobao`", db)


def evaluate_funnel(purchase_rate: float) -> list[Row]:
    funnel = events.generate_funnel(20_000, 5_000, 1_000_000, purchase_rate)
    db = create_database(funnel, **INGEST_OPTIONS)
    rows = []
    for method in ("global-time", "leave-last"):
        db.split(method=method)
        label = f"Timed funnel, {purchase_rate:.1%} of views bought, `{method}`"
        rows.append(evaluate_models(label, db))
    return rows


def main() -> None:
    rows = [evaluate_taobao(get_data_directory() / "taobao")]
    rows += evaluate_funnel(0.02)
    rows += evaluate_funnel(0.001)
    print_table(["HR@10, NDCG@10", *(f"`{model}`" for model in MODELS)], rows)


if __name__ == "__main__":
    main()
