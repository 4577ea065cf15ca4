"""`Database`, the public Python API. The command line and the server call it too."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, wraps
from pathlib import Path
from typing import Any

lazy from pandas import DataFrame
lazy from sqlalchemy import Engine

from recsql.common import urls
from recsql.common.errors import OptionError
from recsql.common.ids import normalize_ids
from recsql.common.messages import log_warning
from recsql.common.notebook import render_html_table
from recsql.common.options import (
    CUTOFFS,
    METRICS,
    SEED,
    TOP_N,
    TRIALS,
    check_boolean,
    get_options,
    require_known_options,
)
from recsql.common.resource_limits import ResourceLimits
from recsql.common.rows import Rows
from recsql.evaluation import leaderboard
from recsql.production import experiments, scenarios
from recsql.store import schema, splits
from recsql.store.database_file import DatabaseFile
from recsql.store.engine import sandbox
from recsql.workflows.flush_spool import (
    find_spool_paths,
    flush_replica_spools,
    flush_spool,
    flush_spool_if_unlocked,
)
from recsql.workflows.queries.backend_cache import BackendCache
from recsql.workflows.queries.explain import explain_item
from recsql.workflows.queries.overview import Overview
from recsql.workflows.queries.predict import predict_ratings
from recsql.workflows.queries.recommend import recommend_items
from recsql.workflows.queries.response import Content, QueryResponse, run_query
from recsql.workflows.queries.similar import list_similar_items
from recsql.workflows.queries.trending import list_trending_items
lazy from recsql.ingest.options import ReadOptions
lazy from recsql.ingest.prediction_options import PredictionFileOptions
lazy from recsql.ingest.summary import IngestSummary
lazy from recsql.models import get_model_class, require_ranking_models, to_model
lazy from recsql.models.base import Model
lazy from recsql.production.snapshot import Snapshot
lazy from recsql.report.page import write_report
lazy from recsql.splitting.methods import SplitOptions
lazy from recsql.splitting.split_writer import SplitPlan
lazy from recsql.training.run_writer import Run
lazy from recsql.training.trainer import Trainer
lazy from recsql.workflows import drop, ingest, run, train
lazy from recsql.workflows.demo import generate_demo_data
lazy from recsql.workflows.deploy import deploy_run
lazy from recsql.workflows.erase import Erasure, erase
lazy from recsql.workflows.evaluate import evaluate_external_output
lazy from recsql.workflows.evaluate_scenario import evaluate_scenario
lazy from recsql.workflows.publish import publish
lazy from recsql.workflows.queries.audience import list_audience
lazy from recsql.workflows.refresh import refresh_runs
lazy from recsql.workflows.restore import restore
lazy from recsql.workflows.run import ModelSelection, Study
lazy from recsql.workflows.split import split_events
lazy from recsql.workflows.tune import tune_model

DEFAULT_PATH = "recsql.duckdb"

# One or several cutoffs (k) of the ranking metrics.
Cutoffs = Sequence[int] | int | str | None
Id = str | int | float
Ids = Id | Iterable[Id]

_QUERY_FUNCTIONS: dict[str, Callable[..., Content]] = {
    "recommend": recommend_items,
    "similar": list_similar_items,
    "trending": list_trending_items,
    "predict": predict_ratings,
    "explain": explain_item,
}


def _get_arguments(local_variables: dict[str, Any], *excluded_names: str) -> dict[str, Any]:
    """Return a method's arguments by name, given `locals()` from its first statement."""
    excluded = {"self", *excluded_names}
    return {name: value for name, value in local_variables.items() if name not in excluded}


def _select_options(local_variables: dict[str, Any], options_class: type) -> dict[str, Any]:
    return {option.name: local_variables[option.name] for option in get_options(options_class)}


def _validate_keywords[**Parameters, Result](
    method: Callable[Parameters, Result],
) -> Callable[Parameters, Result]:
    """Wrap `method` so that it rejects an unknown keyword, and a flag that is not a bool."""
    # inspect.signature would evaluate the annotations, and so resolve their lazy imports.
    code = method.__code__
    parameter_names = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
    has_var_keyword = bool(code.co_flags & inspect.CO_VARKEYWORDS)
    defaults = method.__kwdefaults__ or {}
    flag_names = {name for name, default in defaults.items() if isinstance(default, bool)}

    @wraps(method)
    def validate_and_call(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        if not has_var_keyword:
            require_known_options(
                keywords, parameter_names, method.__name__.replace("__init__", "Database")
            )
        for name in flag_names & keywords.keys():
            check_boolean(name, keywords[name])
        return method(*arguments, **keywords)

    return validate_and_call


class Database:
    """A recsql database file. Each call opens and closes it, so an idle instance holds no lock.

    Args:
        path: The file (default: $RECSQL_DB, else recsql.duckdb). The first ingest creates it.
        threads: The number of threads (default: all cores).
        memory_limit: A size such as "4GB".
        keep_runs: Whether to cache each queried run in memory until the file changes.
    """

    @_validate_keywords
    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        threads: int | None = None,
        memory_limit: str | None = None,
        keep_runs: bool = True,
    ) -> None:
        path = Path(path or os.environ.get("RECSQL_DB") or DEFAULT_PATH)
        if urls.is_url(path):
            raise OptionError("`path` is recsql's own file. Give a database's URL as `source`.")
        self._file = DatabaseFile(path, ResourceLimits.parse(threads, memory_limit))
        self.path = self._file.path
        self._backends = BackendCache(self._file, keep_runs)
        # Returns statistics and runs as `Rows`, without importing pandas.
        self.overview = Overview(self._file)

    @_validate_keywords
    def ingest(
        self,
        source: Any = None,
        items: Any = None,
        *,
        append: bool = False,
        table: str | None = None,
        query: str | None = None,
        items_query: str | None = None,
        users: Any = None,
        users_query: str | None = None,
        user_column: str | None = None,
        item_column: str | None = None,
        rating_column: str | None = None,
        time_column: str | None = None,
        weight_column: str | None = None,
        kind_column: str | None = None,
        price_column: str | None = None,
        kind_weights: str | Mapping[str, float] | None = None,
        items_id_column: str | None = None,
        users_id_column: str | None = None,
        title_column: str | None = None,
        genres_column: str | None = None,
        genres_separator: str | None = None,
        column_types: str | Mapping[str, str] | None = None,
        complete: bool = False,
        layout: str | None = None,
        encoding: str | None = None,
        sheet: str | None = None,
        date_format: str | None = None,
        decimal: str | None = None,
        scale: tuple[float, float] | None = None,
        unrated: float | None = None,
        implicit: bool = False,
        repeats: bool | None = None,
        goal: str | Sequence[str] | None = None,
        skip_bad_rows: bool = False,
        accept_changes: bool = False,
    ) -> IngestSummary:
        """Load ratings or events, items and users, and return a summary of the load.

        Without `source`, update only the items, the users or the stored settings.

        Args:
            source: A path, a MovieLens name, a DataFrame, a list of those, or a database URL.
            items: A path or DataFrame of item ids, titles, genres and other attributes.
            append: Whether to add to the stored data instead of replacing it.
            table: A table or view to read from the database `source`, or else from this file.
            query: A SQL query to read, on the same database as `table`.
            items_query: A SQL query for the items.
            users: A path or DataFrame of user ids and attributes.
            users_query: A SQL query for the users.
            user_column: The user id column: a name, or a 1-based position.
            item_column: The item id column.
            rating_column: The rating column.
            time_column: The timestamp column, "none", or "order" if the rows are in chronological
                order.
            weight_column: The column of event quantities, or "none".
            kind_column: The column of event kinds, or "none".
            price_column: The column of unit prices, or "none".
            kind_weights: The weight of each event kind, as a mapping or as "view=1,purchase=10".
            items_id_column: The id column of `items`.
            users_id_column: The id column of `users`.
            title_column: The title column of `items`.
            genres_column: The genres column of `items`.
            genres_separator: The delimiter between an item's genres, or "none".
            column_types: "number", "boolean", "date" or "text", by item or user column.
            complete: Whether `items` is the full catalog, so that all other items are retired.
            layout: "wide" (a column per item), "lists" (a line per user), "blocks" (a block per
                item) or "baskets" (a line per basket). The default is a row per event.
            encoding: The encoding of text files (default: detected).
            sheet: The sheet of a workbook.
            date_format: "dmy", "mdy", "ymd", "epoch", or a pattern such as "%d/%m/%Y".
            decimal: The decimal separator, "." or ",", where it is ambiguous.
            scale: The minimum and maximum possible rating.
            unrated: The value that means seen but not rated.
            implicit: Whether the rows are events, such as clicks or purchases, with no rating.
            repeats: Whether lists may include seen items. The file stores this setting.
            goal: The event kinds to predict, or "all" (default for a new file: those with the
                highest weight). The file stores this setting.
            skip_bad_rows: Whether to store invalid rows in `rejected_rows` instead of raising.
            accept_changes: Whether to load a source that differs greatly from the stored data.
        """
        read_options = _select_options(locals(), ReadOptions)
        flush_spool(self._file)
        if spool_paths := find_spool_paths(source):
            other_sources = (items, users, table, query, items_query, users_query)
            if any(other_source is not None for other_source in other_sources):
                raise OptionError("An ingest of spools reads nothing else.")
            return flush_replica_spools(self._file, spool_paths)
        sources, items, users = ingest.resolve_sources(
            self._file, source, table, query, (items, items_query), (users, users_query)
        )
        return ingest.ingest_sources(self._file, sources, items, users, append, read_options)

    @_validate_keywords
    def split(
        self,
        name: str | None = None,
        *,
        test_file: Any = (),
        filter: bool = False,
        no_filter: bool = False,
        method: str | None = None,
        test_fraction: float | None = None,
        cutoff: str | None = None,
        last: int | None = None,
        folds: int | None = None,
        ties: str | None = None,
        seed: int | None = None,
        user_column: str | None = None,
        item_column: str | None = None,
        rating_column: str | None = None,
        time_column: str | None = None,
        weight_column: str | None = None,
        kind_column: str | None = None,
        layout: str | None = None,
        encoding: str | None = None,
        sheet: str | None = None,
        date_format: str | None = None,
        implicit: bool = False,
    ) -> str:
        """Create a split, make it the current split, and return its name.

        The arguments from `user_column` on describe `test_file`.

        Args:
            name: The name of the split.
            test_file: The test set as a path or DataFrame, or a list of them for folds.
            filter: Whether to keep only items that occur in both partitions (default for the
                per-user split of ratings).
            no_filter: Whether to keep items that occur in only one partition.
            method: The split method (default: "per-user"; "global-time" for events with
                timestamps).
            test_fraction: The fraction of rows in the test set (default: 0.2; 0.3 for "rolling").
            cutoff: For "global-time", the ISO time in UTC after which the test set starts.
            last: For "leave-last", the number of test ratings or baskets per user (default: 1).
            folds: The number of folds (default: 5 for "kfold", 3 for "rolling").
            ties: How to order rows with equal timestamps: "auto", "item" or "random".
            seed: The random seed (default: 0).
            user_column: The user id column: a name, or a 1-based position.
            item_column: The item id column.
            rating_column: The rating column.
            time_column: The timestamp column, "none", or "order" if the rows are in chronological
                order.
            weight_column: The column of event quantities, or "none".
            kind_column: The column of event kinds, or "none".
            layout: "wide" (a column per item), "lists" (a line per user), "blocks" (a block per
                item) or "baskets" (a line per basket). The default is a row per event.
            encoding: The encoding of text files (default: detected).
            sheet: The sheet of a workbook.
            date_format: "dmy", "mdy", "ymd", "epoch", or a pattern such as "%d/%m/%Y".
            implicit: Whether the rows are events, such as clicks or purchases, with no rating.
        """
        options = _get_arguments(locals(), "name", "test_file", "filter", "no_filter")
        test_files = test_file if isinstance(test_file, list | tuple) else [test_file]
        if filter and no_filter:
            raise OptionError("Give `filter` or `no_filter`, not both.")
        is_filtered = filter if filter or no_filter else None
        flush_spool(self._file)
        return split_events(self._file, name, options, test_files, is_filtered)[0].family

    @_validate_keywords
    def use_split(self, name: str) -> None:
        """Make a stored split the current split.

        Args:
            name: The name of the split.
        """
        flush_spool(self._file)
        with self._file.write() as session, session.transaction():
            splits.set_current_split(session, name)

    @_validate_keywords
    def train(
        self,
        model: Model | str,
        *,
        split: str | None = None,
        all: bool = False,
        no_deploy: bool = False,
        seed: Sequence[int] | int = SEED.default,
        top_n: int = TOP_N.default,
        at: Cutoffs = None,
        **options: Any,
    ) -> Run | list[Run]:
        """Train a model, store the run, and return it.

        Args:
            model: A model's name or instance.
            split: The name of the split (default: the current split).
            all: Whether to train on all the data, and deploy the run.
            no_deploy: With `all`, whether to skip the deployment.
            seed: A random seed, or several. Several seeds form one run, as folds do.
            top_n: The length of each user's stored list; 0 stores none.
            at: Cutoffs of the ranking metrics, in addition to 10.
            options: The model's options. A list of values for a numeric option trains one run per
                value, and the result is then a list of runs.
        """
        if all and split is not None:
            raise OptionError("Give `split` or `all=True`, not both.")
        model = to_model(model)
        seeds = SEED.parse_values(seed) or [SEED.default]
        models = train.expand_option_grid(model, options)
        flush_spool(self._file)
        trainer = self._create_trainer(seeds[0], top_n, at)
        target_splits = [None] if all else trainer.find_splits(split)
        should_deploy = all and not no_deploy
        runs = train.train_models(trainer, models, target_splits, seeds, should_deploy)
        return runs if train.get_list_valued_options(model, options) else runs[0]

    @_validate_keywords
    def evaluate(
        self,
        source: Any = None,
        name: str = "",
        *,
        params: Mapping[str, Any] | None = None,
        scenario: str | None = None,
        split: str | None = None,
        at: Cutoffs = None,
        user_column: str | None = None,
        item_column: str | None = None,
        prediction_column: str | None = None,
        rank_column: str | None = None,
        score_column: str | None = None,
        encoding: str | None = None,
        sheet: str | None = None,
    ) -> Run:
        """Evaluate another tool's predictions or lists, or a scenario, and return the run.

        Args:
            source: A path or DataFrame of users, items, and predictions, ranks or scores.
            name: The tool's name on the leaderboard. Required with `source`.
            params: The tool's options, to store with the run.
            scenario: The name of a scenario to evaluate instead of `source`.
            split: The name of the split (default: the current split).
            at: Cutoffs of the ranking metrics, in addition to 10.
            user_column: The user id column: a name, or a 1-based position.
            item_column: The item id column.
            prediction_column: The column of predicted ratings.
            rank_column: The column of ranks, starting at 0 or 1.
            score_column: The column of scores, where higher is better.
            encoding: The encoding of text files (default: detected).
            sheet: The sheet of a workbook.
        """
        file_options = PredictionFileOptions(**_select_options(locals(), PredictionFileOptions))
        flush_spool(self._file)
        trainer = self._create_trainer(SEED.default, TOP_N.default, at)
        has_source_options = name or params or file_options != PredictionFileOptions()
        has_one_input = (source is None) != (scenario is None)
        if not has_one_input or (scenario and has_source_options):
            raise OptionError("Give either a `source` with its `name`, or only a `scenario`.")
        if scenario is not None:
            return evaluate_scenario(trainer, scenario, split)
        return evaluate_external_output(trainer, source, name, params or {}, split, file_options)

    def tune(
        self,
        model: type[Model] | str,
        *,
        trials: int = TRIALS.default,
        metric: str | None = None,
        split: str | None = None,
        seed: int = SEED.default,
        top_n: int = TOP_N.default,
        at: Cutoffs = None,
        **fixed_options: Any,
    ) -> Run:
        """Search a model's options on validation data, train with the best, and return the run.

        Args:
            model: A model's name or class.
            trials: The number of configurations to try.
            metric: The metric to optimize (default: "rmse"; for a ranking model "ndcg_liked_at_10",
                or "ndcg_at_10" on events).
            split: The name of the split (default: the current split).
            seed: The random seed.
            top_n: The length of each user's stored list; 0 stores none.
            at: Cutoffs of the ranking metrics, in addition to 10.
            fixed_options: Model options to exclude from the search, with their values.
        """
        if not isinstance(model, str | type):
            raise OptionError("tune takes a model's name or class. Pass fixed options as keywords.")
        model_class = get_model_class(model) if isinstance(model, str) else model
        flush_spool(self._file)
        trainer = self._create_trainer(seed, top_n, at)
        return tune_model(
            trainer, model_class, fixed_options, split, TRIALS.validate(trials), metric
        )

    @_validate_keywords
    def run(
        self,
        source: Any = None,
        items: Any = None,
        *,
        models: ModelSelection | None = None,
        factors: Sequence[int] | int | None = None,
        neighbors: Sequence[int] | int | None = None,
        no_filter: bool = False,
        plain: bool = False,
        whole: bool = False,
        append: bool = False,
        table: str | None = None,
        query: str | None = None,
        items_query: str | None = None,
        users: Any = None,
        users_query: str | None = None,
        seed: int = SEED.default,
        top_n: int = TOP_N.default,
        at: Cutoffs = None,
        **read_options: Any,
    ) -> Study:
        """Ingest and split data, compare models, and deploy the best, retrained on all data.

        Args:
            source: A path, a MovieLens name, a DataFrame, a list of those, or a database URL.
            items: A path or DataFrame of item ids, titles, genres and other attributes.
            models: Names, classes or instances of the models to compare (default: all).
            factors: The numbers of latent factors for "mf" (default: 5, 25, 50 and 100).
            neighbors: The numbers of neighbors for "item-knn" and "user-knn".
            no_filter: Whether to keep items that occur in only one partition of the split.
            plain: Whether to train the textbook versions of "mf" and k-NN.
            whole: Whether to compare on all users, and allow slow models, on large data.
            append: Whether to add to the stored data instead of replacing it.
            table: A table or view to read from the database `source`, or else from this file.
            query: A SQL query to read, on the same database as `table`.
            items_query: A SQL query for the items.
            users: A path or DataFrame of user ids and attributes.
            users_query: A SQL query for the users.
            seed: The random seed.
            top_n: The length of each user's stored list; 0 stores none.
            at: Cutoffs of the ranking metrics, in addition to 10.
            read_options: The other keywords of `ingest`.
        """
        # Validate before the ingest, so that an invalid value stores nothing.
        selected_models = run.resolve_models(models, factors, neighbors, plain)
        seed = SEED.validate(seed)
        top_n = TOP_N.validate(top_n)
        at = CUTOFFS.parse_values(at)
        split_plan = SplitPlan(None, SplitOptions(seed=seed), False if no_filter else None)
        if models is not None and read_options.get("implicit"):
            require_ranking_models(selected_models)
        flush_spool(self._file)
        sources, items, users = ingest.resolve_sources(
            self._file, source, table, query, (items, items_query), (users, users_query)
        )
        summary = ingest.ingest_sources(
            self._file, sources, items, users, append, read_options, split_plan
        )
        trainer = self._create_trainer(seed, top_n, at)
        return run.run_study(trainer, summary, selected_models, models is not None, whole)

    def demo(self, **options: Any) -> Study:
        """Call `run` on synthetic ratings and titles.

        Args:
            options: Keywords of `run`.
        """
        log_warning(
            "These ratings and titles are generated. They show how recsql works, not how well."
        )
        return self.run(*generate_demo_data(), **options)

    def stats(self) -> DataFrame:
        """Return one row with the sizes of the data set and of the current split."""
        return self.overview.load_stats().to_frame()

    @_validate_keywords
    def runs(self, split: str | None = None, metrics: Sequence[str] | str = ()) -> DataFrame:
        """Return the leaderboard, with one row per run.

        Args:
            split: The name of the split whose runs to return (default: all splits).
            metrics: The names of the metric columns to return (default: all).
        """
        metric_names = METRICS.parse_values(metrics)
        leaderboard_rows = self.overview.load_leaderboard(None, (), split, metric_names)
        return leaderboard.select_metrics(leaderboard_rows, metric_names).to_frame()

    @_validate_keywords
    def compare(self, first: int, second: int) -> DataFrame:
        """Return each metric's difference between two runs, and the overlap of their lists.

        Args:
            first: The id of the reference run.
            second: The id of the other run. A difference is `second` minus `first`.
        """
        return self.overview.compare_runs(first, second).to_frame()

    def sql(self, query: str, parameters: Any = None, **frames: Any) -> DataFrame:
        """Run a read-only query, and return its result.

        Args:
            query: The SQL text.
            parameters: The values of the query's ? or $name placeholders.
            frames: DataFrames, which the query can read as tables named by their keywords.
        """
        with self._file.read() as session:
            sandbox.register_frames(session, frames)
            return sandbox.execute_query(session, query, parameters).df()

    @_validate_keywords
    def recommend(
        self,
        user: Ids | None = None,
        n: int | None = None,
        *,
        all_users: bool = False,
        item: Ids | None = None,
        attributes: Mapping[str, Any] | None = None,
        ratings: Mapping[Any, float] | str | Path | None = None,
        scale: tuple[float, float] | None = None,
        offset: int | None = None,
        run: int | None = None,
        genre: Ids | None = None,
        where: str | None = None,
        among: Ids | None = None,
        exclude: Ids | None = None,
        exclude_query: str | None = None,
        repeats: bool | None = None,
        max_repeats: int | None = None,
        not_shown_for: str | None = None,
        variety: float | None = None,
        at_most: int | None = None,
        per: str | None = None,
        boost: str | None = None,
        promote: str | None = None,
        slots: int | None = None,
        scenario: str | None = None,
        output: str | os.PathLike[str] | None = None,
        table: str | None = None,
        record: bool = False,
    ) -> DataFrame:
        """Return the best items for a user, several users, a basket or an anonymous user.

        An option that is None keeps its default, or the value that `scenario` gives it.

        Args:
            user: A user id, or a list of them.
            n: The length of each list (default: 10).
            all_users: Whether to return a list for every user.
            item: A basket of ids or titles, oldest first.
            attributes: An anonymous user's attributes, or overrides for those of `user`.
            ratings: An anonymous user's ratings by title or id, or the path of an exported file.
            scale: The minimum and maximum possible value of `ratings`.
            offset: The number of rows to skip, for pagination.
            run: The id of the run to use (default: the live run).
            genre: Keeps only items in any of these genres.
            where: Keeps only items that match this SQL condition.
            among: Keeps only these item ids.
            exclude: Item ids to exclude.
            exclude_query: A SQL query for the `user_id, item_id` pairs to exclude.
            repeats: Whether to include seen items (default: as ingested; false for a basket).
            max_repeats: The maximum number of seen items in a list.
            not_shown_for: Excludes the user's impressions within this period, such as "7d".
            variety: From 0 to 1: the penalty on an item's similarity to higher-ranked items.
            at_most: The maximum number of items for each value of the column `per`.
            per: The item column by which `at_most` groups.
            boost: A SQL expression for each item's multiplier; 2 about halves its rank.
            promote: A SQL condition for the items that get reserved slots.
            slots: The number of slots reserved for `promote` (default: 1).
            scenario: The name of a scenario or experiment that supplies the other options.
            output: A file or database URL to write the rows to. The result then has their count.
            table: The table to replace at the URL `output`.
            record: Whether to store the lists as impressions.
        """
        return run_query(recommend_items, self._backends, **_get_arguments(locals())).to_frame()

    def recommend_for(self, ratings: Any, n: int | None = None, **options: Any) -> DataFrame:
        """Return the best items for an anonymous user.

        Args:
            ratings: A list of items, oldest first, a mapping of titles or ids to ratings, or the
                path of an exported file.
            n: The length of the list (default: 10).
            options: Keywords of `recommend`.
        """
        if isinstance(ratings, Mapping | str | Path):
            return self.recommend(n=n, ratings=ratings, **options)
        return self.recommend(n=n, item=ratings, **options)

    @_validate_keywords
    def similar(
        self,
        item: Ids | None = None,
        n: int | None = None,
        *,
        all_items: bool = False,
        offset: int | None = None,
        run: int | None = None,
        genre: Ids | None = None,
        where: str | None = None,
        among: Ids | None = None,
        exclude: Ids | None = None,
        variety: float | None = None,
        at_most: int | None = None,
        per: str | None = None,
        boost: str | None = None,
        promote: str | None = None,
        slots: int | None = None,
        together: bool | None = None,
        cart: Ids | None = None,
        scenario: str | None = None,
        output: str | os.PathLike[str] | None = None,
        table: str | None = None,
        record: bool = False,
    ) -> DataFrame:
        """Return the items that are most similar to an item.

        Args:
            item: An id or a title, or a list of them.
            n: The length of each list (default: 10).
            all_items: Whether to return a list for every item.
            offset: The number of rows to skip, for pagination.
            run: The id of the run to use (default: the live run).
            genre: Keeps only items in any of these genres.
            where: Keeps only items that match this SQL condition.
            among: Keeps only these item ids.
            exclude: Item ids to exclude.
            variety: From 0 to 1: the penalty on an item's similarity to higher-ranked items.
            at_most: The maximum number of items for each value of the column `per`.
            per: The item column by which `at_most` groups.
            boost: A SQL expression for each item's multiplier; 2 about halves its rank.
            promote: A SQL condition for the items that get reserved slots.
            slots: The number of slots reserved for `promote` (default: 1).
            together: Whether to list items that are bought with the item instead.
            cart: With `together`, the ids of the other items in the cart.
            scenario: The name of a scenario or experiment that supplies the other options.
            output: A file or database URL to write the rows to. The result then has their count.
            table: The table to replace at the URL `output`.
            record: Whether to store the lists as impressions.
        """
        return run_query(list_similar_items, self._backends, **_get_arguments(locals())).to_frame()

    @_validate_keywords
    def trending(
        self,
        n: int | None = None,
        *,
        attributes: Mapping[str, Any] | None = None,
        offset: int | None = None,
        genre: Ids | None = None,
        where: str | None = None,
        among: Ids | None = None,
        exclude: Ids | None = None,
        variety: float | None = None,
        at_most: int | None = None,
        per: str | None = None,
        boost: str | None = None,
        promote: str | None = None,
        slots: int | None = None,
        window: str | None = None,
        scenario: str | None = None,
        output: str | os.PathLike[str] | None = None,
        table: str | None = None,
        record: bool = False,
    ) -> DataFrame:
        """Return the items with the most users in the latest time window.

        Args:
            n: The length of each list (default: 10).
            attributes: Counts only the users who have these attribute values.
            offset: The number of rows to skip, for pagination.
            genre: Keeps only items in any of these genres.
            where: Keeps only items that match this SQL condition.
            among: Keeps only these item ids.
            exclude: Item ids to exclude.
            variety: From 0 to 1: the penalty on an item's similarity to higher-ranked items.
            at_most: The maximum number of items for each value of the column `per`.
            per: The item column by which `at_most` groups.
            boost: A SQL expression for each item's multiplier; 2 about halves its rank.
            promote: A SQL condition for the items that get reserved slots.
            slots: The number of slots reserved for `promote` (default: 1).
            window: The length of the time window, such as "36h" or "2w" (default: "7d").
            scenario: The name of a scenario or experiment that supplies the other options.
            output: A file or database URL to write the rows to. The result then has their count.
            table: The table to replace at the URL `output`.
            record: Whether to store the lists as impressions.
        """
        return run_query(list_trending_items, self._backends, **_get_arguments(locals())).to_frame()

    @_validate_keywords
    def audience(
        self,
        item: Id,
        n: int = 100,
        *,
        where: str | None = None,
        run: int | None = None,
        repeats: bool | None = None,
        output: str | os.PathLike[str] | None = None,
        table: str | None = None,
    ) -> DataFrame:
        """Return the users who are most likely to choose an item.

        Args:
            item: An id or a title.
            n: The number of users.
            where: Keeps only users who match this SQL condition.
            run: The id of the run to use (default: the live run).
            repeats: Whether to include users who have seen the item (default: as ingested).
            output: A file or database URL to write the rows to. The result then has their count.
            table: The table to replace at the URL `output`.
        """
        return run_query(list_audience, self._backends, **_get_arguments(locals())).to_frame()

    @_validate_keywords
    def predict(self, user: Ids, item: Ids, *, run: int | None = None) -> DataFrame:
        """Return predicted ratings.

        Two lists give one row per pair. One list gives one row per id.

        Args:
            user: A user id, or a list of them.
            item: An item's id or title, or a list of them.
            run: The id of the run to use (default: the live run).
        """
        return predict_ratings(self._backends, user, item, run=run).to_frame()

    @_validate_keywords
    def explain(self, user: Id, item: Id, n: int = 5, *, run: int | None = None) -> DataFrame:
        """Return the items of a user's history that contribute most to an item's score.

        Args:
            user: A user id.
            item: The id or title of the item to explain.
            n: The number of history items.
            run: The id of the run to use (default: the live run).
        """
        return explain_item(self._backends, user, item, n, run=run).to_frame()

    @_validate_keywords
    def scenario(
        self,
        name: str,
        *,
        for_: str = "recommend",
        drop: bool = False,
        n: int | None = None,
        offset: int | None = None,
        run: int | None = None,
        genre: Ids | None = None,
        where: str | None = None,
        among: Ids | None = None,
        exclude: Ids | None = None,
        exclude_query: str | None = None,
        repeats: bool | None = None,
        max_repeats: int | None = None,
        not_shown_for: str | None = None,
        variety: float | None = None,
        at_most: int | None = None,
        per: str | None = None,
        boost: str | None = None,
        promote: str | None = None,
        slots: int | None = None,
        together: bool | None = None,
        cart: Ids | None = None,
        window: str | None = None,
    ) -> DataFrame:
        """Store list options under a name, and return all scenarios.

        Args:
            name: The name of the scenario.
            for_: The scenario's task: "recommend", "similar" or "trending".
            drop: Whether to remove the scenario instead.
            n: The length of each list (default: 10).
            offset: The number of rows to skip, for pagination.
            run: The id of the run to use (default: the live run).
            genre: Keeps only items in any of these genres.
            where: Keeps only items that match this SQL condition.
            among: Keeps only these item ids.
            exclude: Item ids to exclude.
            exclude_query: A SQL query for the `user_id, item_id` pairs to exclude.
            repeats: Whether to include seen items (default: as ingested; false for a basket).
            max_repeats: The maximum number of seen items in a list.
            not_shown_for: Excludes the user's impressions within this period, such as "7d".
            variety: From 0 to 1: the penalty on an item's similarity to higher-ranked items.
            at_most: The maximum number of items for each value of the column `per`.
            per: The item column by which `at_most` groups.
            boost: A SQL expression for each item's multiplier; 2 about halves its rank.
            promote: A SQL condition for the items that get reserved slots.
            slots: The number of slots reserved for `promote` (default: 1).
            together: Whether to list items that are bought with the item instead.
            cart: With `together`, the ids of the other items in the cart.
            window: The length of the time window, such as "36h" or "2w" (default: "7d").
        """
        arguments = _get_arguments(locals(), "name", "for_", "drop")
        options = {key: value for key, value in arguments.items() if value is not None}
        if drop and options:
            raise OptionError("`drop` takes no other option.")
        flush_spool(self._file)
        if drop:
            scenarios.drop_scenario(self._file, name)
        else:
            scenarios.save_scenario(self._file, name, for_, options)
        return self.overview.read_table("scenarios").to_frame()

    @_validate_keywords
    def experiment(self, name: str, arm: Any = (), *, stop: bool = False) -> DataFrame:
        """Start or stop an A/B test between scenarios, and return all experiments.

        Args:
            name: The name of the experiment, which requests pass as `scenario`.
            arm: The names of the scenarios to test. The first is the control.
            stop: Whether to stop the experiment instead.
        """
        if stop and arm:
            raise OptionError("`stop` takes no `arm`.")
        flush_spool(self._file)
        if stop:
            experiments.stop_experiment(self._file, name)
        else:
            experiments.start_experiment(self._file, name, normalize_ids(arm))
        return self.overview.read_table("experiments").to_frame()

    @_validate_keywords
    def results(self, name: str | None = None) -> DataFrame:
        """Return the online metrics of each scenario and arm, and log each experiment's verdict.

        Args:
            name: The name of one scenario or experiment (default: all).
        """
        self.take_in_spool()
        rows, summaries = self.overview.load_experiment_results(name)
        for verdict in summaries.values():
            log_warning(verdict)
        return rows.to_frame()

    def take_in_spool(self) -> None:
        """Flush the spool's events and impressions to the database, unless that is locked."""
        flush_spool_if_unlocked(self._file)

    @_validate_keywords
    def ask(
        self, question: str, *arguments: Any, record: bool = False, **options: Any
    ) -> QueryResponse:
        """Run a task without pandas. The response's `content` has its rows, or batches of them.

        Args:
            question: The task: "recommend", "similar", "trending", "audience", "predict" or
                "explain".
            arguments: The positional arguments of the task's method.
            record: Whether to store the lists as impressions.
            options: The keywords of the task's method.
        """
        # `audience` is not in the mapping because it imports numba, which the others may not need.
        query_function = list_audience if question == "audience" else _QUERY_FUNCTIONS.get(question)
        if query_function is None:
            raise OptionError(
                f"`question` must be audience, {', '.join(_QUERY_FUNCTIONS)}, not {question!r}."
            )
        return run_query(query_function, self._backends, *arguments, record=record, **options)

    def load_snapshot(
        self,
        filters: Mapping[str, str] | None = None,
        previous: Snapshot | None = None,
        validate_events: bool = False,
    ) -> Snapshot:
        """Load the live runs and all user histories into memory, for serving.

        Args:
            filters: SQL conditions on the items, by name.
            previous: The snapshot to reuse unchanged data from. If given, a locked file raises
                `BusyError` instead of blocking.
            validate_events: Whether to also load the validator for posted events.
        """
        non_blocking_file = self._file.to_non_blocking()
        with (non_blocking_file if previous else self._file).read() as session:
            return Snapshot(non_blocking_file, session, filters or {}, previous, validate_events)

    @_validate_keywords
    def publish(self, path: str | os.PathLike[str], *, live_only: bool = False) -> Path:
        """Write a consistent copy of the database, and return its path.

        Args:
            path: The file to replace atomically. Readers may have it open.
            live_only: Whether to copy only the data that serving needs.
        """
        flush_spool(self._file)
        return publish(self._file, Path(path), live_only)

    @_validate_keywords
    def restore(self, path: str | os.PathLike[str]) -> None:
        """Replace the database by a published copy.

        Args:
            path: The path of the copy.
        """
        restore(self._file, Path(path))

    @_validate_keywords
    def report(
        self, path: str | os.PathLike[str] = "report.html", *, show_ids: bool = False
    ) -> Path:
        """Write a self-contained HTML report on the data and models, and return its path.

        Args:
            path: The .html file to write.
            show_ids: Whether to show the user ids of the sample lists.
        """
        return write_report(self._file, Path(path), show_ids)

    @_validate_keywords
    def drop(
        self,
        *,
        run: int | None = None,
        split: str | None = None,
        ingest: int | None = None,
        item: Any = None,
        undo: bool = False,
    ) -> int:
        """Remove a run, a split or an ingest, or retire items. Return the number of runs removed.

        Args:
            run: The id of a run to remove.
            split: The name of a split to remove, with its runs.
            ingest: The batch number of an ingest to revert.
            item: The id of an item to retire, or a list of them.
            undo: Whether to reactivate `item` instead.
        """
        if sum(target is not None for target in (run, split, ingest, item)) != 1:
            raise OptionError("Give one of `run`, `split`, `ingest` and `item`.")
        if undo and item is None:
            raise OptionError("`undo` needs `item`.")
        flush_spool(self._file)
        if item is not None:
            drop.retire_items(self._file, item, undo)
            return 0
        if ingest is not None:
            drop.drop_ingest(self._file, ingest)
            return 0
        if run is None:
            return drop.drop_split(self._file, str(split))
        return drop.drop_run(self._file, run)

    @_validate_keywords
    def deploy(
        self, run: int | None = None, for_: str | None = None, *, rollback: bool = False
    ) -> DataFrame:
        """Make a run the live run, or roll back, and return the live run of each task.

        Args:
            run: The id of the run to deploy.
            for_: "predict", "recommend" or "similar" (default: each task that the run supports).
            rollback: Whether to restore the previous deployment instead.
        """
        flush_spool(self._file)
        deploy_run(self._file, run, for_, rollback)
        return self.overview.list_live_runs().to_frame()

    @_validate_keywords
    def refresh(self, *, force: bool = False) -> DataFrame:
        """Retrain the live models on all data, check and deploy them, and return the live runs.

        Args:
            force: Whether to deploy even if a check fails. Otherwise a failed check raises, and the
                previous runs stay live.
        """
        flush_spool(self._file)
        refresh_runs(self._create_trainer(SEED.default, TOP_N.default, None), force)
        return self.overview.list_live_runs().to_frame()

    @_validate_keywords
    def erase(self, user: Any, *, skip_unknown: bool = False) -> Erasure:
        """Permanently delete users, rewrite the file without them, and return the counts.

        Args:
            user: A user id, a list of them, or a DataFrame with one column.
            skip_unknown: Whether to accept ids that are not in the database.
        """
        flush_spool(self._file)
        return erase(self._file, user, skip_unknown)

    def upgrade(self) -> bool:
        """Migrate the file to this version of recsql, and return whether it changed."""
        flush_spool(self._file)
        with self._file.write(upgrade=False) as session:
            return schema.upgrade_schema(session, self.path)

    @cached_property
    def engine(self) -> Engine:
        """A read-only SQLAlchemy engine with no connection pool, as for `pandas.read_sql`."""
        return self._file.create_engine()

    def _create_trainer(self, seed: int, top_n: int, at: Cutoffs) -> Trainer:
        return Trainer(
            self._file, SEED.validate(seed), TOP_N.validate(top_n), CUTOFFS.parse_values(at)
        )

    def __repr__(self) -> str:
        return f"Database({str(self.path)!r})"

    def _repr_html_(self) -> str:
        fields: dict[str, Any] = {"ratings": "none yet"}
        if self._file.exists:
            fields = _summarize_database(
                self.overview.load_stats(), self.overview.load_leaderboard()
            )
        return render_html_table(f"recsql database {self.path.name}", fields)


def _summarize_database(stats: Rows, leaderboard_rows: Rows) -> dict[str, Any]:
    record = stats.to_records()[0]
    counts = {name: f"{record[f'n_{name}']:,}" for name in ("users", "items", "ratings")}
    return counts | {"current split": record["split"] or "none", "runs": len(leaderboard_rows)}
