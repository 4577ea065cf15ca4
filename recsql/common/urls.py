"""Detects database URLs, including malformed ones, and redacts their passwords."""

import os
import re
from urllib.parse import unquote, unquote_plus

_SCHEME = re.compile(r"^[^@]*?://+|^[\w+]+:/")
_AUTHORITY_PASSWORD = re.compile(r"^(?![A-Za-z]:\\)[^:]*:(.+)@", re.DOTALL)
_QUERY_PASSWORD = re.compile(
    r"(?:password|passwd|pwd|secret|token)(?:\s*=|%3D)\s*(.+)", re.I | re.DOTALL
)
_DELIMITER = re.compile(r"[@/:?#&=;\s'\"]")


def is_url(value: object) -> bool:
    """Return whether `value` has a scheme or a password, and is not an existing path."""
    if hasattr(type(value), "render_as_string"):  # SQLAlchemy's URL
        return True
    if not isinstance(value, str | os.PathLike) or os.path.exists(value):  # noqa: PTH110
        return False
    return "://" in str(value) or bool(find_passwords(str(value)))


def find_passwords(url: str) -> set[str]:
    """Return the passwords in `url`, encoded and decoded, and the tokens that they split into."""
    passwords = _AUTHORITY_PASSWORD.findall(_SCHEME.sub("", url, count=1))
    for query_suffix in _QUERY_PASSWORD.findall(url):
        # After an unencoded &, what looks like the next parameter may be part of the password.
        passwords.append(query_suffix.partition("&")[0])
        passwords += re.findall(r"&([^&=]+)", query_suffix)
        passwords += find_passwords(query_suffix)
    passwords += [token for password in passwords for token in _DELIMITER.split(password)]
    decoders = (str, unquote, unquote_plus)
    return {decode(password) for password in passwords for decode in decoders} - {""}


def redact_passwords(message: str, url: object) -> str:
    """Return `message` with each password of `url` replaced by asterisks."""
    for password in sorted(find_passwords(str(url)), key=len, reverse=True):
        message = re.sub(rf"(?<![^\W_]){re.escape(password)}(?![^\W_])", "***", message)
    return message
