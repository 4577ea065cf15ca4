"""Matches titles across the spelling conventions of users and other catalogs."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import NamedTuple

from rapidfuzz import fuzz, process

from recsql.common.errors import RecsqlError
from recsql.common.messages import log_warning

_ARTICLES = r"(the|a|an|le|la|les|l|il|el|los|las|der|die|das)"
# A leading article, or a trailing one as in "Lion King, The".
_ARTICLE_PATTERN = re.compile(rf"^{_ARTICLES}['’ ]|, {_ARTICLES}['’]?\s*(?=$|[:(])")
_YEAR_PATTERN = re.compile(r"\((\d{4})(?:[-–]\d{0,4})?\)\s*$")
# As in "Salt Road (The Coast Trilogy, #2)".
_SERIES_PATTERN = re.compile(r"(?<=\S) ?\([^()]*#\d[^()]*\)")
_SUBTITLE_SEPARATOR = re.compile(r",? or[:,] |: | [-–—] ")
# Requires a full name, as in "Monty Python's Life of Brian". "Schindler's List" is not "List".
_POSSESSIVE_PREFIX = re.compile(
    r"^(?!the |an? |my )[\w.]+ (\w\. )?\w+(['’]s|(?<=s)['’]) ", re.IGNORECASE
)
_NUMBERED_PART_PATTERN = re.compile(r": (episode|part|chapter|vol\.|volume) ", re.IGNORECASE)
_DIGITS_BY_NUMERAL = {
    numeral: str(number)
    for numerals in (
        "i ii iii iv v vi vii viii ix x xi xii xiii",
        "one two three four five six seven eight nine ten eleven twelve thirteen",
    )
    for number, numeral in enumerate(numerals.split(), 1)
}
_STOP_WORDS = {"and", "the", "part", "vol", "volume", "episode", "chapter"}
# A subtitle of this many words identifies a work without a year. "The Return" does not.
_MIN_SUBTITLE_WORDS = 3
# The minimum `fuzz.ratio`, from 0 to 100, for each kind of match.
_FUZZY_CUTOFF = 94
_PROBABLE_CUTOFF = 85
_SUGGESTION_CUTOFF = 75
# The minimum length of a key that is matched as a prefix or suffix, and as any substring.
_MIN_AFFIX_LENGTH = 5
_MIN_SUBSTRING_LENGTH = 4
_MAX_SIMILAR_KEYS = 5
_MAX_SUGGESTIONS = 8
_MAX_ITEMS_IN_MESSAGE = 20


class TitledItem(NamedTuple):
    item_id: str
    title: str

    @property
    def name(self) -> str:
        """The title without its year and series."""
        return _parse_title(self.title)[0]

    @property
    def year(self) -> int | None:
        return _parse_title(self.title)[1]

    def __str__(self) -> str:
        return f"{self.title} [id {self.item_id}]"


type _ItemsByKey = dict[str, list[TitledItem]]


class TitleIndex:
    """Indexes `items`, which are pairs of an item id and a title, by normalized name."""

    def __init__(self, items: Iterable[tuple[str, str | None]]) -> None:
        items = list(items)
        # If the item column held titles, the ids are the titles.
        ids_are_titles = any(" " in item_id for item_id, title in items if not title)
        self._items = [
            TitledItem(item_id, title or item_id)
            for item_id, title in items
            if title or item_id.isalpha() or (ids_are_titles and not item_id.isdigit())
        ]
        self._items_by_name = self._build_index(lambda name: [name], _to_exact_key)
        self._items_by_alias = self._build_index(_extract_aliases, _to_exact_key)

    def _build_index(
        self, list_variants: Callable[[str], list[str]], to_key: Callable[[str], str]
    ) -> _ItemsByKey:
        items_by_key = defaultdict(list)
        for item in self._items:
            for key in set(map(to_key, list_variants(item.name))):
                items_by_key[key].append(item)
        return dict(items_by_key)

    @cached_property
    def _items_by_variant(self) -> _ItemsByKey:
        return self._build_index(
            lambda name: [name, *_extract_aliases(name), *_drop_middle_sections(name)],
            _to_fuzzy_key,
        )

    @cached_property
    def _items_by_prefix(self) -> _ItemsByKey:
        return self._build_index(_extract_prefixes, _to_fuzzy_key)

    @cached_property
    def _items_by_suffix(self) -> _ItemsByKey:
        return self._build_index(_extract_suffixes, _to_fuzzy_key)

    def find_matches(self, title: str, year: int | None = None) -> list[TitledItem]:
        """Return the exact matches or, if there are none, the fuzzy ones."""
        return self.find_exact_matches(title, year) or self.find_fuzzy_matches(title, year)

    def find_exact_matches(self, title: str, year: int | None = None) -> list[TitledItem]:
        """Match a full name or alias, ignoring case, accents, punctuation and article position."""
        name, year = _parse_title(title, year)
        key = _to_exact_key(name)
        name_matches = self._items_by_name.get(key, [])
        alias_matches = self._items_by_alias.get(key, [])
        if year is None:
            matches = name_matches or alias_matches
        else:
            # Catalogs often differ by a year, as festival and release dates do.
            matches = (
                _filter_by_year(name_matches, year)
                or _filter_by_year(alias_matches, year)
                or _filter_by_year(name_matches, year, tolerance=1)
                or _filter_by_year(alias_matches, year, tolerance=1)
                or _filter_undated(name_matches)
            )
        article = _extract_article(name)
        return [item for item in matches if _extract_article(item.name) == article] or matches

    def find_fuzzy_matches(self, title: str, year: int | None = None) -> list[TitledItem]:
        """Match a spelling variant or a part of the name. A short part requires the exact year."""
        name, year = _parse_title(title, year)
        key = _to_fuzzy_key(name)
        variants = _look_up_names(self._items_by_variant, [name, *_drop_middle_sections(name)])
        if len(name.split()) >= _MIN_SUBTITLE_WORDS:
            variants = variants or self._items_by_suffix.get(key, [])
        if year is None:
            return variants
        numbers = re.findall(r"\d+", key)
        similar_keys = [
            similar_key
            for similar_key in _find_similar_keys(key, self._items_by_variant, _FUZZY_CUTOFF)
            if re.findall(r"\d+", similar_key) == numbers
        ]
        return (
            _filter_by_year(variants, year)
            or _filter_by_year(variants, year, tolerance=1)
            or _filter_by_year(self._find_partial_matches(name), year)
            or _filter_by_year(_look_up_names(self._items_by_variant, similar_keys), year)
            or _filter_undated(variants)
        )

    def _find_partial_matches(self, name: str) -> list[TitledItem]:
        """Return the items whose name contains `name` as a section, or is a section of it."""
        longer_matches = [
            *_look_up_names(self._items_by_prefix, [name]),
            *_look_up_names(self._items_by_suffix, [name]),
        ]
        # "Dune: Part One" is "Dune", but "Watchmen: Tales of the Black Freighter" is a spin-off.
        prefixes = _extract_prefixes(name) if _NUMBERED_PART_PATTERN.search(name) else []
        shorter_names = [*_extract_aliases(name)[:1], *_extract_suffixes(name), *prefixes]
        shorter_matches = _look_up_names(self._items_by_variant, shorter_names)
        return list(dict.fromkeys(longer_matches + shorter_matches))

    def find_probable_matches(self, title: str, year: int | None = None) -> list[TitledItem]:
        """Match with lower thresholds, for a title that has no unique match."""
        name, year = _parse_title(title, year)
        key = _to_fuzzy_key(name)
        similar_keys = _find_similar_keys(key, self._items_by_variant, _PROBABLE_CUTOFF)
        matches = _look_up_names(self._items_by_variant, [*similar_keys, *_extract_prefixes(name)])
        matches += self._find_partial_matches(name)
        if year is None:
            return list(dict.fromkeys(matches))
        # With the same year, a key that begins or ends with the other is enough.
        affix_keys = [
            other_key
            for other_key in self._items_by_variant
            if min(len(other_key), len(key)) >= _MIN_AFFIX_LENGTH
            and (other_key.startswith(key) or key.startswith(other_key) or other_key.endswith(key))
        ]
        dated_matches = [
            *_filter_by_year(matches, year, tolerance=2),
            *_filter_by_year(_look_up_names(self._items_by_variant, affix_keys), year),
        ]
        return list(dict.fromkeys(dated_matches + _filter_undated(matches)))

    def suggest_items(self, title: str) -> list[TitledItem]:
        """Return suggestions for a title that may be misspelled."""
        name, _ = _parse_title(title)
        key = _to_exact_key(name)
        containing_keys = []
        if len(key) >= _MIN_SUBSTRING_LENGTH:
            containing_keys = [other_key for other_key in self._items_by_name if key in other_key]
        similar_keys = _find_similar_keys(key, self._items_by_name, _SUGGESTION_CUTOFF)
        keys = dict.fromkeys([*sorted(containing_keys, key=len), *similar_keys[:_MAX_SIMILAR_KEYS]])
        suggestions = [item for other_key in keys for item in self._items_by_name[other_key]]
        return suggestions[:_MAX_SUGGESTIONS]

    def resolve_title(self, title: str) -> TitledItem:
        """Return the unique match of `title`, or raise an error that lists the alternatives."""
        matches = self.find_matches(title)
        if len(matches) == 1:
            if not self.find_exact_matches(title):
                log_warning(f"{title!r} is taken to be {matches[0]}.")
            return matches[0]
        if matches:
            raise RecsqlError(
                f"{title!r} matches several items. Give the year or id:{_format_items(matches)}"
            )
        suggestions = self.suggest_items(title)
        hint = f" Did you mean:{_format_items(suggestions)}" if suggestions else ""
        raise RecsqlError(f"No item has the title {title!r}.{hint}")


def _parse_title(title: str, year: int | None = None) -> tuple[str, int | None]:
    """Split `title` into a name and a year, dropping any series. `year` overrides the title's."""
    title = _SERIES_PATTERN.sub("", title)
    match = _YEAR_PATTERN.search(title)
    if match is None:
        return title, year
    return title[: match.start()].strip(), year or int(match[1])


def _fold_case_and_accents(name: str) -> str:
    characters = unicodedata.normalize("NFKD", name.casefold().replace("&", " and "))
    return "".join(char for char in characters if not unicodedata.combining(char)).strip()


def _extract_article(name: str) -> str | None:
    match = _ARTICLE_PATTERN.search(_fold_case_and_accents(name))
    return (match[1] or match[2]) if match else None


def _normalize_name(name: str) -> str:
    return _ARTICLE_PATTERN.sub("", _fold_case_and_accents(name))


def _to_exact_key(name: str) -> str:
    normalized_name = _normalize_name(name)
    return re.sub(r"[\W_]", "", normalized_name) or normalized_name


def _to_fuzzy_key(name: str) -> str:
    """Return one key for "Rocky II", "Rocky 2" and "Rocky, Part Two". "Nine" differs from "9"."""
    words = re.findall(r"[^\W_]+", re.sub("['’]", "", _normalize_name(name)))
    if len(words) > 1:
        words = [_DIGITS_BY_NUMERAL.get(word, word) for word in words if word not in _STOP_WORDS]
    return "".join(words) or _to_exact_key(name)


def _extract_aliases(name: str) -> list[str]:
    """Return the parts of `name` outside and inside parentheses, if it has any."""
    parts = re.split(r"\((?:a\.k\.a\. ?)?|\)", name) if "(" in name else []
    return [part.strip() for part in parts if part.strip()]


def _split_sections(name: str) -> list[str]:
    """Split `name`, without its aliases, into the main title and the subtitles."""
    return _SUBTITLE_SEPARATOR.split(name.split(" (")[0])


def _extract_prefixes(name: str) -> list[str]:
    """Return the text before each subtitle."""
    sections = _split_sections(name)
    return [" ".join(sections[:end]) for end in range(1, len(sections))]


def _extract_suffixes(name: str) -> list[str]:
    """Return the last subtitle or, if there is none, the text after a possessive prefix."""
    main_title, *subtitles = _split_sections(name)
    if not subtitles and _POSSESSIVE_PREFIX.match(main_title):
        return [_POSSESSIVE_PREFIX.sub("", main_title)]
    return subtitles[-1:]


def _drop_middle_sections(name: str) -> list[str]:
    """Return `name` without its middle sections, such as an episode number, if it has any."""
    sections = _split_sections(name)
    return [f"{sections[0]}: {sections[-1]}"] if len(sections) > 2 else []


def _look_up_names(index: _ItemsByKey, names: Iterable[str]) -> list[TitledItem]:
    items = (item for name in names for item in index.get(_to_fuzzy_key(name), []))
    return list(dict.fromkeys(items))


def _find_similar_keys(key: str, index: _ItemsByKey, cutoff: int) -> list[str]:
    matches = process.extract(key, index.keys(), scorer=fuzz.ratio, score_cutoff=cutoff, limit=None)
    return [similar_key for similar_key, _, _ in matches]


def _filter_by_year(items: list[TitledItem], year: int, tolerance: int = 0) -> list[TitledItem]:
    return [item for item in items if item.year and abs(item.year - year) <= tolerance]


def _filter_undated(items: list[TitledItem]) -> list[TitledItem]:
    return [item for item in items if item.year is None]


def _format_items(items: list[TitledItem]) -> str:
    return "".join(f"\n  {item}" for item in items[:_MAX_ITEMS_IN_MESSAGE])
