"""Title matching across the spelling conventions of users and other catalogs."""

import csv

import pytest

import recsql
from recsql.search.title_index import TitleIndex

TITLE_INDEX = TitleIndex(
    enumerate(
        [
            *("Lion King, The (1994)", "Amélie (Fabuleux destin d'Amélie Poulain, Le) (2001)"),
            *("Heat (1995)", "Heat (1972)", "Seven (a.k.a. Se7en) (1995)", "Fast & Loose (1939)"),
            *(
                "Saga: Part IV - A New Day (1977)",
                "Ring: The Return, The (2003)",
                "Atalante, L' (1934)",
            ),
        ]
    )
)


@pytest.mark.parametrize(
    ("title", "expected"),
    [
        *(("The Lion King", 0), ("lion king, the (1994)", 0), ("LION KING", 0), ("amelie", 1)),
        *(("Heat (1972)", 3), ("Heat (1996)", 2), ("Se7en", 4), ("fast and loose", 5)),
        *(("Saga (1977)", 6), ("The Ring: The Return", 7), ("L'Atalante", 8)),
    ],
)
def test_title_resolves_to_expected_id(title, expected):
    assert TITLE_INDEX.resolve_title(title).item_id == expected


@pytest.mark.parametrize(
    ("title", "message"),
    [
        ("Heat", r"(?s)several.*1995.*1972"),
        ("Lion Kign", "(?s)Did you mean.*Lion King"),
        ("Heat (2020)", "No item"),
    ],
)
def test_ambiguous_or_unknown_title_raises_error(title, message):
    with pytest.raises(recsql.RecsqlError, match=message):
        TITLE_INDEX.resolve_title(title)


VARIANT_INDEX = TitleIndex(
    (title, title)
    for title in (
        *("Saga: Episode V - The Long Night Falls (1980)", "Saga (1977)", "Harbour (2008)"),
        *("Anna Berg's Life of Crime (1979)", "Miller's List (1993)", "Rocks II (1979)"),
        *("Three Colors: Red (1994)", "9 (2009)", "Heat (1995)", "Heat, The (2013)"),
        *("Robots: The Movie (1986)", "Long Goodbye to All That 2 (1990)", "Salt Road (Coast, #2)"),
    )
)


@pytest.mark.parametrize(
    ("title", "expected"),
    [
        ("The Long Night Falls", "Saga: Episode V - The Long Night Falls (1980)"),
        ("Saga: The Long Night Falls (1980)", "Saga: Episode V - The Long Night Falls (1980)"),
        ("Saga: Episode IV - A New Day (1977)", "Saga (1977)"),
        ("Life of Crime", "Anna Berg's Life of Crime (1979)"),
        ("Rocks, Part Two", "Rocks II (1979)"),
        ("Three Colours: Red (1994)", "Three Colors: Red (1994)"),
        ("The Heat", "Heat, The (2013)"),
        ("Salt Road (The Coast Trilogy, #2)", "Salt Road (Coast, #2)"),
        ("Salt Road", "Salt Road (Coast, #2)"),
    ],
)
def test_spelling_variant_resolves_to_expected_title(title, expected):
    assert VARIANT_INDEX.resolve_title(title).title == expected


@pytest.mark.parametrize(
    "title",
    [
        *("Life of Crime (2013)", "List (1993)", "Rocks III (1979)", "Rocks (1979)", "Nine (2009)"),
        *("Harbour: Behind the Scenes (2008)", "Saga: Origins", "The Movie"),
        *("Dolls: The Movie (1986)", "Long Goodbye to All That 3 (1990)"),
    ],
)
def test_different_work_does_not_match(title):
    assert VARIANT_INDEX.find_matches(title) == []


# Tuples of a Letterboxd or IMDb title, its id in ml-latest-small, and its id in ml-100k.
MOVIELENS_FILMS = [
    ("The Empire Strikes Back (1980)", "1196", "172"),
    ("Star Wars: Episode V - The Empire Strikes Back (1980)", "1196", "172"),
    ("Star Wars (1977)", "260", "50"),
    ("Star Wars: Episode IV - A New Hope (1977)", "260", "50"),
    ("Return of the Jedi (1983)", "1210", "181"),
    ("Life of Brian (1979)", "1080", "154"),
    ("Léon: The Professional (1994)", "293", "55"),
    ("12 Monkeys (1995)", "32", "7"),
    ("Three Colours: Red (1994)", "306", "59"),
    ("Romeo + Juliet (1996)", "1059", "421"),
    ("The Wrong Trousers (1993)", "1148", "169"),
    ("Dracula (1992)", "1339", "217"),
]


def test_external_titles_resolve_in_movielens(public_data):
    for column, (name, separator, encoding) in enumerate(
        [("ml-latest-small/movies.csv", ",", "utf-8"), ("ml-100k/u.item", "|", "latin-1")], 1
    ):
        lines = (public_data / name).read_text(encoding).splitlines()
        index = TitleIndex(row[:2] for row in csv.reader(lines, delimiter=separator))
        item_ids = [index.resolve_title(film[0]).item_id for film in MOVIELENS_FILMS]
        assert item_ids == [film[column] for film in MOVIELENS_FILMS]
        assert (
            index.find_matches("Dune (2021)") == index.find_matches("Alien: Romulus (2024)") == []
        )
