"""Renders key-value pairs as an HTML table for notebooks."""

from html import escape
from typing import Any


def render_html_table(title: str, fields: dict[str, Any]) -> str:
    rows = (
        f"<tr><th>{escape(name)}</th><td>{escape(str(value))}</td></tr>"
        for name, value in fields.items()
    )
    return f"<b>{escape(title)}</b><table>{''.join(rows)}</table>"
