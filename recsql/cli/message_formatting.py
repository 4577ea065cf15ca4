"""Rewrites the Python options and calls in a message as flags and commands."""

import ast
import re
import shlex
from collections.abc import Container

_CODE_SPAN = re.compile(r"`([a-z_][^`\n]*)`")
_FLAG_OVERRIDES = {"n": "-n", "path": "--db", "source": "SOURCE"}
_COMMAND_OVERRIDES = {"use_split": "split --use"}


def to_flag(option_name: str) -> str:
    return _FLAG_OVERRIDES.get(option_name) or "--" + option_name.replace("_", "-")


def to_cli_syntax(message: str, command_names: Container[str]) -> str:
    """Rewrite each keyword, and each call of one of `command_names`, that is in backticks."""

    def rewrite_code_span(match: re.Match[str]) -> str:
        try:
            call = ast.parse(f"_({match[1]})", mode="eval").body
        except SyntaxError, ValueError:
            return match[0]
        match call:
            case ast.Call(args=[ast.Name(id=name)], keywords=[]):
                return to_flag(name)
            case ast.Call(args=[], keywords=keywords):
                return " ".join(map(_format_keyword, keywords))
            case ast.Call(args=[ast.Call(func=ast.Name(id=name)) as method_call], keywords=[]) if (
                name in command_names or name in _COMMAND_OVERRIDES
            ):
                tokens = [
                    _COMMAND_OVERRIDES.get(name, name),
                    *map(_format_value, method_call.args),
                    *map(_format_keyword, method_call.keywords),
                ]
                return f"`recsql {' '.join(tokens)}`"
        return match[0]

    return _CODE_SPAN.sub(rewrite_code_span, message)


def _format_keyword(keyword: ast.keyword) -> str:
    name = keyword.arg or ""
    if isinstance(keyword.value, ast.Constant) and isinstance(keyword.value.value, bool):
        return to_flag(name if keyword.value.value else f"no_{name}")
    return f"{to_flag(name)} {_format_value(keyword.value)}"


def _format_value(node: ast.expr) -> str:
    if isinstance(node, ast.Tuple):
        return " ".join(map(_format_value, node.elts))
    if isinstance(node, ast.Constant):
        return shlex.quote(str(node.value))
    return ast.unparse(node)
