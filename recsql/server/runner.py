"""Starts uvicorn once the snapshot is loaded, and stops it on Ctrl-C, SIGTERM or SIGHUP."""

import gc
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from types import FrameType

import uvicorn
from threadpoolctl import threadpool_limits

from recsql.common.messages import log_warning
from recsql.database import Database
from recsql.server import connections
from recsql.server.address import ServerAddress
from recsql.server.guard import GuardMiddleware
from recsql.server.metrics import ServerMetrics
from recsql.server.metrics_middleware import MetricsMiddleware
from recsql.server.recorder import Recorder
from recsql.server.routes import create_app
from recsql.server.watcher import Watcher

SHUTDOWN_TIMEOUT_SECONDS = 5


def run_server(
    db: Database,
    filters: dict[str, str],
    max_spool_bytes: int | None,
    address: ServerAddress,
    server_socket: socket.socket,
    on_ready: Callable[[str], object],
) -> None:
    """Serve `db` on `server_socket`. If `max_spool_bytes` is None, record nothing."""
    with (
        suppress(KeyboardInterrupt),
        _handle_stop_signals(signal.default_int_handler),
        ExitStack() as exit_stack,
    ):
        recorder = None
        if max_spool_bytes is not None:
            # Raises for a missing or non-recsql file, before a spool is created beside it.
            db.overview.is_implicit()
            # Read the spool before the database, so that a row being flushed is not missed.
            recorder = exit_stack.enter_context(closing(Recorder(db.path, max_spool_bytes)))
        watcher = Watcher(db, filters, recorder)
        if recorder and watcher.state.snapshot.is_copy:
            log_warning(
                f"This is a published copy. Ingest {db.path.name}.spool into the original file."
            )
        metrics = ServerMetrics(watcher)
        app = create_app(watcher, metrics)
        config = uvicorn.Config(
            MetricsMiddleware(GuardMiddleware(app, address), metrics, app.openapi()["paths"]),
            # An access log would retain the user ids that `erase` must remove.
            access_log=False,
            log_config=None,
            lifespan="off",
            http=connections.HttpConnection,
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=connections.KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
        )
        config.load()
        # A full garbage collection of numba's objects would stall concurrent requests.
        gc.collect()
        gc.freeze()
        server = connections.HttpServer(config)
        with (
            threadpool_limits(1, "blas"),
            watcher.watch_database(),
            _handle_stop_signals(server.handle_exit),
        ):
            on_ready(address.start_listening(server_socket))
            server.run([server_socket])
        exit_stack.close()
        watcher.flush_spool()


@contextmanager
def _handle_stop_signals(handler: Callable[[int, FrameType | None], object]) -> Iterator[None]:
    """Install `handler` for SIGTERM and SIGHUP, unless they are ignored, as under nohup."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {
        stop_signal: signal.signal(stop_signal, handler)
        for stop_signal in signal.Signals
        if is_main_thread
        and stop_signal.name in ("SIGTERM", "SIGHUP")
        and signal.getsignal(stop_signal) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for stop_signal, previous_handler in previous_handlers.items():
            signal.signal(stop_signal, previous_handler)
