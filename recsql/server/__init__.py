"""The HTTP server. FastAPI and uvicorn are an extra, and are imported only when it starts."""

from collections.abc import Callable, Mapping
from contextlib import closing
from importlib.util import find_spec

from recsql.common.errors import OptionError, RecsqlError
from recsql.common.resource_limits import parse_size
from recsql.database import Database
lazy from recsql.server.address import ServerAddress
lazy from recsql.server.runner import run_server

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 8000
DEFAULT_SPOOL_LIMIT = "256MB"
# An empty spool takes 32 KB. This leaves space for several hundred events.
_MIN_SPOOL_BYTES = 100_000
_REQUIRED_PACKAGES = ("fastapi", "uvicorn", "httptools", "prometheus_client")


def serve(
    db: Database,
    *,
    host: str = DEFAULT_HOST,
    port: int = DEFAULT_PORT,
    filters: Mapping[str, str] | None = None,
    record: bool = False,
    spool_limit: str = DEFAULT_SPOOL_LIMIT,
    on_ready: Callable[[str], object] = lambda url: None,
) -> None:
    """Serve HTTP requests until Ctrl-C, SIGTERM or SIGHUP.

    Args:
        db: The database to serve.
        host: The address to listen on. A non-loopback address needs a token in $RECSQL_TOKEN.
        port: The port to listen on, or 0 for any free port.
        filters: SQL conditions on the items, by the name with which a request selects them.
        record: Whether to accept posted events and to store lists as impressions.
        spool_limit: The maximum size of the spool, such as "256MB".
        on_ready: Called with the server's URL once it is listening.
    """
    address = ServerAddress.from_options(host, port)
    max_spool_bytes = parse_size(spool_limit, "spool_limit")
    if max_spool_bytes < _MIN_SPOOL_BYTES:
        raise OptionError(
            f"`spool_limit` must be at least {_MIN_SPOOL_BYTES // 1000}KB, not {spool_limit}."
        )
    if not all(map(find_spec, _REQUIRED_PACKAGES)):
        raise RecsqlError(
            "serve needs FastAPI, uvicorn and a few more packages. In the recsql directory, run: "
            'pip install ".[serve]"'
        )

    with closing(address.bind_socket()) as server_socket:
        run_server(
            db,
            dict(filters or {}),
            max_spool_bytes if record else None,
            address,
            server_socket,
            on_ready,
        )
