"""Resolves item arguments, which are ids or titles, and validates genres."""

from collections.abc import Collection, Iterable, Mapping

from recsql.common.errors import RecsqlError
from recsql.common.messages import log_warning
from recsql.store.engine.session import Session
lazy from recsql.search.title_index import TitleIndex

_MAX_GENRES_IN_MESSAGE = 40


def resolve_item_id(titles: Mapping[str, str | None], name: str) -> str:
    """Resolve one id or title as `resolve_item_ids` does, and warn if it could be either."""
    if _is_id(titles, name):
        title_prefix = f"{name} ("
        for item_id, title in titles.items():
            if title and title.startswith(title_prefix) and item_id != name:
                log_warning(f"{name} is taken as an id. For the title, write {title!r}.")
                break
    return resolve_item_ids(titles, [name])[0]


def resolve_item_ids(
    titles: Mapping[str, str | None], names: list[str], is_basket: bool = False
) -> list[str]:
    """Replace each title in `names` by its item id. Ids are returned unchanged, even unknown ones.

    Args:
        titles: The catalog's titles, by item id.
        is_basket: Whether a name that resembles a misspelled title is returned as an unknown id.
            Otherwise it raises an error.
    """
    possible_titles = {name for name in names if not _is_id(titles, name)}
    if not possible_titles:
        return names

    index = TitleIndex(titles.items())
    has_titles = any(titles.values())
    ids_by_title = {}
    for name in sorted(possible_titles):
        is_product_code = " " not in name and any(map(str.isdigit, name))
        if is_product_code:
            # Title matching ignores punctuation, but SKU-1-2 is not SKU-12.
            is_title = has_titles and any(
                item.name.lower() == name.lower() for item in index.find_exact_matches(name)
            )
        elif not has_titles:
            is_title = bool(index.find_exact_matches(name))
        elif is_basket:
            is_title = bool(index.find_matches(name))
        else:
            is_title = bool(" " in name or index.find_matches(name) or index.suggest_items(name))
        if is_title:
            ids_by_title[name] = index.resolve_title(name).item_id
            if not has_titles:
                log_warning(f"There is no item {name!r}, so this is about {ids_by_title[name]!r}.")
    return [ids_by_title.get(name, name) for name in names]


def _is_id(titles: Mapping[str, str | None], name: str) -> bool:
    return name in titles or name.isdigit()


def load_genres(session: Session) -> list[str]:
    query = "select distinct unnest(genres) as genre from _store.items order by genre"
    return session.run(query).get_column("genre")


def require_genres(genres: Collection[str], requested_genres: Iterable[str]) -> None:
    """Raise unless each of `requested_genres` is in `genres`, ignoring case."""
    for genre in sorted(requested_genres):
        if genre.lower() not in map(str.lower, genres):
            if genres:
                hint = f"The genres are {', '.join(list(genres)[:_MAX_GENRES_IN_MESSAGE])}"
            else:
                hint = "Load genres with `items`"
            raise RecsqlError(f"No item has the genre {genre!r}. {hint}.")
