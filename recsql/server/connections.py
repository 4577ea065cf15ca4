"""Extends uvicorn's HTTP/1.1 with timeouts and a connection limit, and ignores `Upgrade`."""

import asyncio
import sys
from time import monotonic
from typing import cast
lazy import resource

import httptools
import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

# Longer than a load balancer's typical 60 s, so that it never reuses a closing connection.
KEEP_ALIVE_SECONDS = 75
# For a new connection to start a request, and for a request from its first byte to its response.
REQUEST_TIMEOUT_SECONDS = 30
MAX_CONNECTIONS = 10_000
# File descriptors for reloading the database when it changes.
_RESERVED_DESCRIPTORS = 64


class HttpConnection(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._set_timeout(REQUEST_TIMEOUT_SECONDS)
        if len(self.connections) > _get_connection_limit():
            connections = cast(set[HttpConnection], self.connections)
            min(connections, key=lambda connection: connection.last_activity_time).abort_transport()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._set_timeout(REQUEST_TIMEOUT_SECONDS)

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._set_timeout(KEEP_ALIVE_SECONDS)

    def _set_timeout(self, seconds: float) -> None:
        self.last_activity_time = monotonic()
        self.deadline = self.last_activity_time + seconds

    def abort_transport(self) -> None:
        self.connections.discard(self)
        # close() would wait for a client that does not read.
        self.transport.abort()

    def data_received(self, data: bytes | memoryview) -> None:
        """Parse `data`. Reparse a request without its `Upgrade`, or httptools skips the body."""
        self._unset_keepalive_if_required()
        while data:
            try:
                self.parser.feed_data(data)
                return
            except httptools.HttpParserUpgrade as upgrade:
                if self.parser.get_method() == b"CONNECT":
                    return self.send_400_response("This server is not a proxy.")
                body_offset = upgrade.args[0]
                data = self._build_head_without_upgrade() + data[body_offset:]
                self.parser = httptools.HttpRequestParser(self)
            except httptools.HttpParserError:
                return self.send_400_response("Invalid HTTP request received.")

    def on_headers_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_headers_complete()

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def _build_head_without_upgrade(self) -> bytes:
        version = self.parser.get_http_version().encode()
        request_line = b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, version)
        header_lines = (b"%s: %s" % header for header in self.headers if header[0] != b"upgrade")
        return b"\r\n".join([request_line, *header_lines, b"", b""])


class HttpServer(uvicorn.Server):
    async def on_tick(self, counter: int) -> bool:
        """Abort expired connections ten times a second, which avoids one timer per request."""
        current_time = monotonic()
        connections = cast(set[HttpConnection], self.server_state.connections)
        expired_connections = [
            connection for connection in connections if connection.deadline < current_time
        ]
        for connection in expired_connections:
            connection.abort_transport()
        return await super().on_tick(counter)


def _get_connection_limit() -> int:
    if sys.platform == "win32":
        return MAX_CONNECTIONS

    descriptor_limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if descriptor_limit == resource.RLIM_INFINITY:
        return MAX_CONNECTIONS
    available_descriptors = max(descriptor_limit - _RESERVED_DESCRIPTORS, descriptor_limit // 2)
    return min(available_descriptors, MAX_CONNECTIONS)
