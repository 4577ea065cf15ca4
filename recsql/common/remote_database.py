"""Connects to another database through SQLAlchemy. Error messages never contain a password."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from recsql.common import urls
from recsql.common.errors import OptionError, RecsqlError

_POSTGRES_DRIVER = "postgresql+psycopg"
_POSTGRES_DEFAULTS = {"connect_timeout": "30", "application_name": "recsql"}
_IDENTIFIER_PATTERN = r'"(?:[^"]|"")+"|[^."][^.]*'


class RemoteDatabase:
    def __init__(self, url: str | sa.URL) -> None:
        if isinstance(url, sa.URL):
            url = url.render_as_string(hide_password=False)
        self._url_string = _encode_at_signs(str(url).strip())
        self._url = _parse_url(self._url_string)
        self.backend = self._url.get_backend_name()
        # Whether the driver supports COPY, which is several times faster than a cursor.
        self.has_copy = self._url.drivername == _POSTGRES_DRIVER
        server_url = sa.URL.create(self.backend, host=self._url.host, port=self._url.port)
        # The name for messages and stored metadata. It has no user, password or query string.
        self.name = f"{server_url}/{self._url.database or ''}"

    @property
    def path(self) -> Path | None:
        """The path of a SQLite or DuckDB file, or None for a database server."""
        is_file = self.backend in ("sqlite", "duckdb") and "uri" not in self._url.query
        return Path(self._url.database or "") if is_file else None

    @contextmanager
    def connect(self, error_prefix: str) -> Iterator[sa.Connection]:
        """Yield a connection. Driver errors become a RecsqlError starting with `error_prefix`."""
        engine = self._create_engine()
        driver_error = engine.dialect.loaded_dbapi.Error
        try:
            try:
                connection = engine.connect()
            except Exception as error:
                # Drivers raise arbitrary exception types for an invalid option.
                raise self._create_redacted_error(f"Can't connect to {self.name}", error) from None
            with connection:
                try:
                    yield connection
                except driver_error:
                    # SQLAlchemy has not seen this error, and would roll back a dead connection.
                    connection.invalidate()
                    raise
        except (sa.exc.SQLAlchemyError, driver_error) as error:
            raise self._create_redacted_error(error_prefix, error) from None

    def _create_engine(self) -> sa.Engine:
        url = self._url
        if self.has_copy:
            url = url.set(query={**_POSTGRES_DEFAULTS, **url.query, "client_encoding": "utf8"})
        try:
            return sa.create_engine(url, poolclass=sa.NullPool)
        except ImportError as error:
            hint = (
                'In the recsql directory, run: pip install ".[postgres]"'
                if self.has_copy
                else "Install it, or name another driver in the URL, as in mysql+pymysql://."
            )
            driver = error.name or url.get_driver_name()
            raise RecsqlError(f"{self.name} needs the driver {driver}. {hint}") from None
        except sa.exc.NoSuchModuleError:
            raise OptionError(
                f"SQLAlchemy has no dialect {url.drivername!r}. Check the scheme of the "
                "URL, or install that dialect."
            ) from None
        except (sa.exc.SQLAlchemyError, ValueError, TypeError) as error:
            raise self._create_redacted_error(f"Can't connect to {self.name}", error) from None

    def _create_redacted_error(self, error_prefix: str, error: Exception) -> RecsqlError:
        cause = str(getattr(error, "orig", None) or error)
        cause = re.split(r"\n(?:LINE \d|Multiple connection|CONTEXT:)", cause)[0]
        return RecsqlError(
            f"{error_prefix}: {' '.join(urls.redact_passwords(cause, self._url_string).split())}"
        )


def parse_table_name(qualified_name: str) -> tuple[str | None, str]:
    """Split `table` or `schema.table` into its parts. A double-quoted part may contain dots."""
    match = re.fullmatch(rf"(?:({_IDENTIFIER_PATTERN})\.)?({_IDENTIFIER_PATTERN})", qualified_name)
    if not match:
        raise OptionError(f"`table` takes a name, or schema.name, not {qualified_name!r}.")
    return match[1] and _unquote_identifier(match[1]), _unquote_identifier(match[2])


def quote_postgres_name(*parts: str | None) -> str:
    """Return a quoted, dot-separated identifier for SQL that bypasses SQLAlchemy."""
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts if part)


def get_driver_cursor(connection: sa.Connection) -> Any:
    """Return a DB-API cursor in the transaction of `connection`."""
    return connection.connection.cursor()


def _unquote_identifier(name: str) -> str:
    return name[1:-1].replace('""', '"') if name.startswith('"') else name


def _encode_at_signs(url: str) -> str:
    """Percent-encode the @ signs in a password, since SQLAlchemy ends it at the first one."""
    url = re.sub(r"\?\w+=.*", lambda query: query[0].replace("@", "%40"), url)
    if re.match(r"[\w+]+:///", url):
        return url
    return url.replace("@", "%40", max(url.count("@") - 1, 0))


def _parse_url(text: str) -> sa.URL:
    invalid_url_error = OptionError(
        "The database URL can't be read. Write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE "
        "or sqlite:///PATH, with any special character of the password percent-encoded."
    )
    try:
        url = sa.make_url(text)
    except sa.exc.ArgumentError, ValueError:
        raise invalid_url_error from None
    if any(urls.find_passwords(part or "") for part in (url.host, url.database, url.username)):
        raise invalid_url_error
    if url.drivername in ("postgres", "postgresql"):
        return url.set(drivername=_POSTGRES_DRIVER)
    return url
