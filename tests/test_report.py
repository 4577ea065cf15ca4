"""Tests of the HTML report, rendered in a headless browser."""

import re
import shutil

import pandas as pd
import pytest
from helpers import (
    ROOT,
    build_frame,
    fetch_rows,
    generate_events,
    generate_ratings,
    generate_titles,
)
from playwright import sync_api as playwright

from recsql.report.charts import CHARTS_BY_SECTION

MARKUP = "<img src=x onerror=console.error(1)><b>$x^$</b>"
FIND_OVERFLOW_SCRIPT = """
[...document.querySelectorAll('.card, .card td, svg text')].filter(element => {
    const inner = element.getBoundingClientRect();
    const outer = (element.closest('svg') || element.closest('.card')).getBoundingClientRect();
    return inner.width && (inner.left < outer.left - 1 || inner.right > outer.right + 1)
}).map(element => element.textContent)"""
OFFLINE_BROWSER_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=OFFLINE_BROWSER_FLAGS)


def open_report(browser, path, width):
    """Open `path`, and assert that it has no errors, no network requests and no overflow."""
    page = browser.new_page(viewport={"width": width, "height": 900})
    errors = []
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", errors.append)
    page.on("request", lambda request: request.url == path.as_uri() or errors.append(request.url))
    page.goto(path.as_uri())
    assert errors == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate(FIND_OVERFLOW_SCRIPT) == []
    return page


def iter_rendered_chart_ids(page):
    for chart in page.locator("figure").all():
        assert chart.locator("svg").bounding_box()["height"] > 150
        assert chart.locator("svg path").count() > 5
        assert not chart.locator("pre").is_visible()
        chart.locator("summary").click()
        assert "select" in chart.locator("pre").inner_text()
        yield chart.get_attribute("id")


@pytest.mark.slow
@pytest.mark.parametrize("width", [1280, 360])
def test_all_charts_render_and_markup_is_escaped(width, browser, trained):
    trained.ingest(generate_ratings(), generate_titles().assign(title=MARKUP), accept_changes=True)
    trained.split(MARKUP.replace("/", ""))
    trained.train("mf")
    trained.refresh()
    page = open_report(browser, trained.report().absolute(), width)
    assert set(iter_rendered_chart_ids(page)) == {
        chart.name for charts in CHARTS_BY_SECTION.values() for chart in charts
    }
    assert page.locator(".listed li").first.inner_text() == MARKUP
    assert page.locator("img").count() == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "ratings", [generate_ratings(), build_frame((1, 1, 4)), build_frame((1, 1, 4, pd.Timestamp(0)))]
)
def test_report_renders_without_runs(ratings, browser, empty):
    empty.ingest(ratings)
    page = open_report(browser, empty.report().absolute(), 800)
    assert {"rating_distribution", "long_tail"} <= set(iter_rendered_chart_ids(page))
    assert "No runs" in page.inner_text("body")


@pytest.mark.slow
def test_report_on_events_omits_rating_terms(browser, events):
    for model in ("popular", "ease"):
        events.train(model)
    page = open_report(browser, events.report().absolute(), 1200)
    text = page.inner_text("body")
    event_log = generate_events()
    assert not re.search(r"rating|rated|liked|rmse|mae", text, re.IGNORECASE)
    assert f"{100 * event_log.duplicated(['user', 'item']).mean():.1f} %" in text
    assert page.locator(".history").count() == page.locator(".listed").count() == 3
    assert {"ndcg_gaps", "long_tail", "activity", "split"} <= set(iter_rendered_chart_ids(page))


@pytest.mark.slow
def test_report_starts_with_findings_and_hides_user_ids(browser, empty):
    event_log = generate_events().assign(user=lambda frame: "someone-" + frame.user.astype(str))
    users = pd.DataFrame({"customer": event_log.user.unique()}).assign(
        country=["Peru", "Chad"] * 30
    )
    empty.run(
        event_log.rename(columns={"user": "customer"}),
        users=users,
        implicit=True,
        models="popular,ease",
    )
    for name in "ab":
        empty.scenario(name)
    empty.experiment("trial", ["a", "b"])
    empty.recommend(all_users=True, scenario="trial", record=True)
    page = open_report(browser, empty.report().absolute(), 360)
    leaderboard = empty.runs("default").sort_values("ndcg_at_10", ascending=False)
    headline = f"{100 * leaderboard.hit_rate_at_10.iloc[0]:.0f} % of customers bought something"
    assert page.inner_text("#findings").startswith(headline)
    assert "In the experiment trial, it is too early" in page.inner_text("#findings")
    assert "Peru" in page.inner_text("#segments")
    assert "2020" in page.inner_text("#tested")
    assert not re.search("someone-|test.duckdb", page.content())
    assert "someone-1" in empty.report(show_ids=True).read_text()


def test_report_reads_only_public_views():
    assert not [path for path in (ROOT / "sql/report").iterdir() if "_store" in path.read_text()]


@pytest.mark.slow
@pytest.mark.parametrize("date", ["9999-12-31 23:59:59", "1000-01-01 00:00:00", "2099-01-01"])
def test_outlier_date_changes_neither_activity_chart_nor_test_period(date, events):
    query = (ROOT / "sql/report/activity.sql").read_text()
    expected = fetch_rows(events, query)
    events.ingest(pd.DataFrame({"user": [1], "item": [45], "time": [date]}), append=True)
    events.split()
    events.train("popular")
    assert fetch_rows(events, query) == expected
    assert "September 2020 to 15 September 2020" in events.report().read_text()


@pytest.mark.slow
def test_report_renders_when_all_dates_are_placeholders(empty):
    empty.ingest(build_frame((1, 1, 4, "9999-12-31"), (2, 1, 3, "9999-12-30")))
    assert "The long tail" in empty.report().read_text()
