"""Validates the server's host, port and token, and opens its socket."""

import ipaddress
import os
import re
import socket
from dataclasses import dataclass, field
from functools import lru_cache

from recsql.common.errors import OptionError, RecsqlError

TOKEN_VARIABLE = "RECSQL_TOKEN"
_MAX_PORT = 65535


@lru_cache(16)
def is_loopback(host: str) -> bool:
    """Test `host` without a DNS lookup, since a name's owner can resolve it to any address."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass(frozen=True)
class ServerAddress:
    host: str
    port: int
    token: str | None = field(repr=False)

    @classmethod
    def from_options(cls, host: str, port: int) -> ServerAddress:
        """Validate `host` and `port`, and read the token from the environment."""
        token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
        if not 0 <= port <= _MAX_PORT:
            raise OptionError(f"`port` must be between 0 and {_MAX_PORT}, not {port}.")
        if token and not re.fullmatch("[!-~]+", token):
            raise OptionError(f"{TOKEN_VARIABLE} must be printable ASCII, without spaces.")
        if not (token or is_loopback(host)):
            raise OptionError(
                f"On {host!r}, other machines could read every user's lists. Set the environment "
                f"variable {TOKEN_VARIABLE} to a long random secret, or omit `host`."
            )
        return cls(host, port, token)

    def bind_socket(self) -> socket.socket:
        """Bind without listening, so that a port in use is reported before the slow first load."""
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        # asyncio disables Nagle's algorithm only on sockets with an explicit protocol.
        server_socket = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
        try:
            if os.name == "posix":
                server_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            server_socket.bind((self.host, self.port))
        except OSError as error:
            server_socket.close()
            raise self._create_listen_error(error) from error
        return server_socket

    def start_listening(self, server_socket: socket.socket) -> str:
        """Listen on `server_socket`, and return the server's URL."""
        try:
            server_socket.listen()
        except OSError as error:
            raise self._create_listen_error(error) from error
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"http://{host}:{server_socket.getsockname()[1]}"

    def _create_listen_error(self, error: OSError) -> RecsqlError:
        return RecsqlError(
            f"Can't listen on port {self.port} of {self.host}: {error.strerror}. "
            "Choose another `port` or `host`."
        )
