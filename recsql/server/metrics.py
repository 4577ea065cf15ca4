"""The Prometheus metrics that `/metrics` reports."""

from datetime import UTC, datetime

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from recsql.server.watcher import Watcher

_LATENCY_BUCKETS_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)


class ServerMetrics:
    def __init__(self, watcher: Watcher) -> None:
        self.registry = CollectorRegistry()
        self.request_counter = Counter(
            "recsql_requests", "Requests handled.", ["route", "status"], registry=self.registry
        )
        self.latency_histogram = Histogram(
            "recsql_request_seconds",
            "Request latency.",
            ["route"],
            buckets=_LATENCY_BUCKETS_SECONDS,
            registry=self.registry,
        )
        self._row_counter = Counter("recsql_rows", "List rows returned.", registry=self.registry)
        self._fallback_counter = Counter(
            "recsql_fallback_rows", "List rows that were fallbacks.", registry=self.registry
        )
        self._n_rows = 0
        self._n_fallbacks = 0
        recorder = watcher.recorder
        gauges = {
            "fallback_share": (
                "Fraction of the list rows since startup that were fallbacks.",
                lambda: self._n_fallbacks / max(self._n_rows, 1),
            ),
            "spool_bytes": ("Size of the spool.", lambda: recorder.spool_bytes if recorder else 0),
            "lost_lists": (
                "Lists that were not recorded because the spool was full.",
                lambda: recorder.n_lost_impressions if recorder else 0,
            ),
            "run_age_seconds": (
                "Time since the oldest live run was trained.",
                lambda: _compute_run_age_seconds(watcher),
            ),
        }
        for name, (description, get_value) in gauges.items():
            Gauge(f"recsql_{name}", description, registry=self.registry).set_function(get_value)

    def count_rows(self, fallback_mask: list[bool]) -> None:
        n_fallbacks = sum(fallback_mask)
        self._n_rows += len(fallback_mask)
        self._n_fallbacks += n_fallbacks
        self._row_counter.inc(len(fallback_mask))
        self._fallback_counter.inc(n_fallbacks)


def _compute_run_age_seconds(watcher: Watcher) -> float:
    snapshot = watcher.state.snapshot
    current_time = datetime.now(UTC).replace(tzinfo=None)
    start_times = (snapshot.get_recommender(task).run.started_at for task in snapshot.run_ids)
    return (current_time - min(start_times, default=current_time)).total_seconds()
