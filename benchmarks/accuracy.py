"""`make bench-accuracy`: evaluate every model on the MovieLens datasets in RECSQL_TEST_DATA."""

import os
import sys
from pathlib import Path
from statistics import fmean, stdev

from benchmarks.measurement import (
    get_data_directory,
    ingest_and_split,
    print_table,
    run_peer,
    run_recsql,
)
from recsql.models import MODELS

DATASETS = ("ml-latest-small", "ml-100k")
FOLDS = range(1, 6)


def evaluate_all_models(data_directory: Path) -> None:
    rows: dict[str, list[str]] = {model: [f"`{model}`"] for model in MODELS}
    for dataset in DATASETS:
        db_path, _ = ingest_and_split("movielens", data_directory / dataset)
        run_recsql(db_path, "split", "--name", "unfiltered", "--no-filter")
        for model, row in rows.items():
            ndcg = run_recsql(db_path, "train", model, "--split", "unfiltered").output["ndcg_at_10"]
            metrics = run_recsql(db_path, "train", model, "--split", "default", "--top-n", 0).output
            scores = (metrics["mae"], metrics["rmse"], ndcg)
            row += ["" if score is None else f"{score:.4f}" for score in scores]
    columns = [
        f"{name} {metric}" for name in ("small", "100k") for metric in ("MAE", "RMSE", "NDCG")
    ]
    print_table(["Model", *columns], list(rows.values()))


def compare_with_myfm(directory: Path) -> None:
    db_path, _ = ingest_and_split("movielens", directory)
    fits = {
        "`bayes`": run_recsql(db_path, "train", "bayes").output,
        "myFM": run_peer("run_myfm_gibbs", directory, db_path=db_path).output,
    }
    rows = [[name, f"{fit['fit_seconds']:.1f}", f"{fit['rmse']:.4f}"] for name, fit in fits.items()]
    print_table([directory.name, "Fit seconds", "RMSE"], rows)


def evaluate_published_folds(directory: Path) -> None:
    db_path, _ = ingest_and_split("movielens", directory)
    test_file_options = [f"--test-file={directory}/u{fold}.test" for fold in FOLDS]
    run_recsql(db_path, "split", *test_file_options, "--no-filter", "--name", "published")
    rows = []
    for model in ("bayes", "biased-mf"):
        metrics = run_recsql(db_path, "train", model, "--top-n", 0).output
        rows.append([f"`{model}`", f"{metrics['rmse_mean']:.4f} ± {metrics['rmse_sd']:.4f}"])
    scores = []
    for fold in FOLDS:
        split = f"published/{fold}"
        peer = run_peer("run_surprise_svdpp", directory, fold, db_path=db_path, split=split)
        scores.append(peer.output["rmse"])
    rows.append(["Surprise SVD++", f"{fmean(scores):.4f} ± {stdev(scores):.4f}"])
    print_table(["ml-100k, five published folds", "RMSE"], rows)


def main() -> None:
    if "RECSQL_TEST_DATA" not in os.environ:
        sys.exit(f"Set RECSQL_TEST_DATA to a directory that contains {' and '.join(DATASETS)}.")
    data_directory = get_data_directory()
    evaluate_all_models(data_directory)
    compare_with_myfm(data_directory / "ml-latest-small")
    evaluate_published_folds(data_directory / "ml-100k")


if __name__ == "__main__":
    main()
