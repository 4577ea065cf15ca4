"""The type of each exported column, for files and tables alike."""

_NON_TEXT_TYPES: dict[str, type] = {
    "rank": int,
    "score": float,
    "similarity": float,
    "is_fallback": bool,
    "is_promoted": bool,
}


def get_column_type(name: str) -> type:
    return _NON_TEXT_TYPES.get(name, str)
