"""Logs warnings for the user to the logger `recsql`.

Warnings and errors name options and commands in backticks, in Python syntax: `top_n`,
`append=True`, `train(MODEL, all=True)`. The CLI rewrites them as flags.
"""

import logging
import re

LOGGER = logging.getLogger("recsql")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def log_warning(text: str) -> None:
    # Python prints messages of level WARNING even if logging is not configured.
    LOGGER.warning("%s", escape_lines(text))


def escape_control_characters(text: str) -> str:
    """Escape control characters, so that input data can't inject terminal escape sequences."""
    return _CONTROL_CHARACTER.sub(lambda match: repr(match[0])[1:-1], text)


def escape_lines(text: str) -> str:
    """Escape all control characters in `text` except line feeds."""
    return "\n".join(map(escape_control_characters, text.split("\n")))
