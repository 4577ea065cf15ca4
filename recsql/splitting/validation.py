"""Selects validation data from a training set in memory, with the SQL of the stored splits."""

from dataclasses import dataclass

import numpy as np

from recsql.data.interactions import MIN_REAL_TIMESTAMP_US, Interactions
from recsql.kernels import Array
from recsql.splitting.methods import SplitOptions, SplitSelection, SplitSettings, Splitter
from recsql.store.database_file import DatabaseFile
from recsql.store.engine.sql_template import Frame, Relation, SqlQuery


@dataclass
class ValidationSplitter:
    file: DatabaseFile
    # In the format of `Split.validation_settings`. If empty, `hold_out` chooses the default method.
    settings: SplitSettings
    seed: int

    def hold_out(self, interactions: Interactions) -> Array:
        """Return a mask of the validation events and hidden events in `interactions.timeline`.

        The database file is not opened.
        """
        log, timestamps_us = interactions.timeline
        is_implicit = interactions.weights is not None
        row_indices = np.arange(len(log), dtype=np.uint32)
        columns = {"user_key": log.users, "item_key": log.items, "moment": timestamps_us}
        has_goal = log.stages is not None
        if log.stages is not None:
            columns["is_evidence"] = log.stages > 0
        with self.file.open_in_memory() as session:
            session.run(
                "splitting/create_in_memory_tables",
                events=Frame(columns | {"row_index": row_indices}),
                n_users=interactions.n_users,
                n_items=interactions.n_items,
                is_implicit=is_implicit,
                min_real_timestamp_us=MIN_REAL_TIMESTAMP_US,
            )
            events = Relation("_store.events")
            if has_goal:
                splitter = Splitter.from_funnel_events(session, events, is_quiet=True)
            else:
                splitter = Splitter(session, events, is_implicit, is_quiet=True)
            selection = self._select_events(splitter, is_implicit)
            fold = selection.folds[0]
            held_out_events = fold.test_events
            if has_goal:
                test_events = session.create_temp_table("from $events", events=fold.test_events)
                held_out_events = SqlQuery(
                    "from $test_events union all from $hidden_events",
                    test_events=test_events,
                    hidden_events=fold.build_hidden_events_query(events, test_events),
                )
            held_out = session.fetch_arrays("select row_index from $events", events=held_out_events)
        self.settings = {"method": selection.method} | selection.settings
        if has_goal and fold.train_end_us is not None:
            # Few users are mid-funnel at one global cutoff, so later calls split per user.
            self.settings = {"method": "leave-last"}
        return np.isin(row_indices, held_out["row_index"], kind="table")

    def _select_events(self, splitter: Splitter, is_implicit: bool) -> SplitSelection:
        settings: SplitSettings = self.settings | {"seed": self.seed}
        # Ties are never broken by item id here, since no model may learn from the order of ids.
        if settings.get("ties") == "item" or not is_implicit:
            settings["ties"] = "random"
        if method := settings.pop("method", None):
            return splitter.split_by_method(method, settings)
        selection = splitter.split_by_options(SplitOptions(**settings))
        # For sequences of baskets, a production request predicts only the next basket.
        if selection.settings.get("ties") == "whole":
            return splitter.split_by_method("leave-last", settings)
        return selection
