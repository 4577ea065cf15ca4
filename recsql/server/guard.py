"""ASGI middleware that rejects a request for its Host header, its token or its size."""

import hmac
import re

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from recsql.server.address import TOKEN_VARIABLE, ServerAddress, is_loopback

MAX_BODY_BYTES = 1_000_000
MAX_QUERY_STRING_BYTES = 16_000
_READ_METHODS = ("GET", "HEAD")
_HOST_PATTERN = re.compile(r"(?:\[([^]]+)]|([^:]+))(?::\d+)?")


class GuardMiddleware:
    def __init__(self, app: ASGIApp, address: ServerAddress) -> None:
        self._app = app
        self._token = address.token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        try:
            is_trusted = self._authenticate_client(scope, headers)
            scope["is_trusted"] = is_trusted
            if len(scope["query_string"]) > MAX_QUERY_STRING_BYTES:
                raise HTTPException(
                    414, f"A query string may have at most {MAX_QUERY_STRING_BYTES:,} bytes."
                )
            if is_trusted and ("content-length" in headers or "transfer-encoding" in headers):
                receive = await _buffer_body(Request(scope, receive))
        except HTTPException as error:
            response = JSONResponse({"detail": error.detail}, error.status_code, error.headers)
            await response(scope, receive, send)
        except ClientDisconnect:
            pass
        else:
            await self._app(scope, receive, send)

    def _authenticate_client(self, scope: Scope, headers: Headers) -> bool:
        """Return whether the client is trusted. Only `/health` admits an untrusted client."""
        if not self._token:
            # DNS rebinding: a web page can resolve its own name to 127.0.0.1, and read responses.
            host_match = _HOST_PATTERN.fullmatch(headers.get("host", ""))
            if host_match and is_loopback(host_match[1] or host_match[2]):
                return True
            raise HTTPException(
                400,
                "The Host header must be localhost or a loopback address. Behind a proxy, start "
                f"the server with a token in {TOKEN_VARIABLE}.",
            )
        scheme, _, token = headers.get("authorization", "").partition(" ")
        is_valid_token = hmac.compare_digest(token.strip().encode(), self._token.encode())
        if is_valid_token and scheme.lower() == "bearer":
            return True
        if scope["method"] in _READ_METHODS and scope["path"] == "/health":
            return False
        raise HTTPException(
            401,
            "Send the server's token in the header Authorization: Bearer TOKEN.",
            {"WWW-Authenticate": "Bearer"},
        )


async def _buffer_body(http_request: Request) -> Receive:
    """Read the body, up to the size limit, and return a `Receive` that replays it."""
    _validate_body_size(int(http_request.headers.get("content-length", 0)))
    body = bytearray()
    async for chunk in http_request.stream():
        body += chunk
        _validate_body_size(len(body))
    if body and http_request.method in _READ_METHODS:
        raise HTTPException(422, f"A {http_request.method} takes no body. Use POST /recommend.")
    pending_messages: list[Message] = [{"type": "http.request", "body": bytes(body)}]

    async def receive_message() -> Message:
        return pending_messages.pop() if pending_messages else await http_request.receive()

    return receive_message


def _validate_body_size(byte_count: int) -> None:
    if byte_count > MAX_BODY_BYTES:
        raise HTTPException(413, f"A body may have at most {MAX_BODY_BYTES:,} bytes.")
