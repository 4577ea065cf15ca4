"""Runs docs/shop.md and docs/experiments.md on a real shop's orders."""

import json
import shlex
import signal
from pathlib import Path

import duckdb
import pandas as pd
import pytest
from helpers import fetch_rows, find_code_blocks, run_doc_command, run_server

pytestmark = pytest.mark.slow


def write_shop_files(public_data):
    directory = public_data / "online-retail"
    orders = pd.read_csv(directory / "transactions.csv.gz", dtype=str)
    days = pd.to_datetime(orders.InvoiceDate, format="mixed").dt.strftime("%F")
    orders[days < "2011-01-20"].to_csv("orders.csv", index=False)
    orders[days == "2011-01-20"].to_csv("today.csv", index=False)
    products = pd.read_csv(directory / "products.csv", dtype=str).assign(stock=5)
    products.to_csv("products.csv", index=False)
    products.iloc[1::3, :1].assign(stock=0).to_csv("stock.csv", index=False)


def run_server_session(code):
    """Run a block's `serve` command, send its curl commands, and return the responses."""
    serve_arguments, *requests = (shlex.split(line)[1:] for line in code.splitlines())
    flags = serve_arguments[2 : serve_arguments.index("--port")]
    responses = []
    with run_server("shop.duckdb", named_filter="all=true", flags=flags) as server:
        for _, url, _, body in requests:
            path = url.removeprefix("localhost:8000")
            status, response = server.ask(path, body, **{"Content-Type": "application/json"})
            assert status == 200, response
            responses.append(response)
        assert server.stop(signal.SIGTERM)[-1] == 0
    return responses


def test_shop_page_examples_give_expected_results(public_data):
    write_shop_files(public_data)
    outputs = {}
    responses = []
    for language, code in find_code_blocks("shop.md", "sh", "console", "python"):
        if language == "python":
            exec(code, {})
        elif language == "sh":
            outputs |= {line: run_doc_command(line) for line in code.splitlines()}
        else:
            responses += run_server_session(code)
    basket_response, *event_responses = responses
    [basket_output] = [text for line, text in outputs.items() if "recommend --item" in line]
    assert len(basket_response) == 10
    assert all(row["title"] in basket_output for row in basket_response)
    assert event_responses == [{"n_events": 1, "n_new": 1}] * 2
    posted_events_query = (
        "select kind, weight from event_history where kind is not null order by kind"
    )
    assert fetch_rows("shop.duckdb", posted_events_query) == [("purchase", 1), ("view", 0.1)]
    in_stock_ids = {
        item
        for (item,) in fetch_rows("shop.duckdb", "select item_id from item_details where stock > 0")
    }
    email = pd.read_csv("email.csv", dtype=str)
    pages = duckdb.sql("from 'pages.parquet'").df()
    assert set(email.groupby("user_id").size()) == {20}
    assert set(pages.groupby("source_id").size()) == {8}
    assert {*email.item_id, *pages.item_id} <= in_stock_ids
    assert "17850" in set(email.user_id)
    assert not fetch_rows("shop.duckdb", "from event_history where user_id = '17850'")
    assert [path.name for path in Path().glob("shop.duckdb.*")] == ["shop.duckdb.spool"]


def test_experiments_page_examples_give_expected_results(public_data, monkeypatch):
    write_shop_files(public_data)
    monkeypatch.setenv("RECSQL_DB", "shop.duckdb")
    run_doc_command("recsql ingest orders.csv --items products.csv --implicit --repeats")
    run_doc_command("recsql train blend --all")
    *setup_blocks, results_block = (code for _, code in find_code_blocks("experiments.md", "sh"))
    for line in "".join(setup_blocks).splitlines():
        run_doc_command(line)
    first_week, second_week, email = (
        pd.read_csv(f"{name}.csv", dtype=str) for name in ("week-1", "week-2", "email")
    )
    assert len(first_week) == len(second_week) > 0
    assert first_week.merge(second_week, on=["user_id", "item_id"]).empty
    arms = email.groupby("user_id").scenario.first()
    buyer = arms.index[arms == "varied"][0]
    with run_server("shop.duckdb", named_filter="all=true", flags=["--record"]) as server:
        item_ids = [
            row["item_id"] for row in server.answer(f"/recommend?user={buyer}&scenario=spring")
        ]
        assert item_ids == email.item_id[email.user_id == buyer].tolist()
        purchase = json.dumps([{"user": buyer, "item": item_ids[0], "weight": 2, "price": 5}])
        assert server.ask("/events", purchase, **{"Content-Type": "application/json"})[0] == 200
        assert server.stop(signal.SIGTERM)[-1] == 0
    results_output, _ = map(run_doc_command, results_block.splitlines())
    assert "too early" in results_output.lower()
    totals = fetch_rows(
        "shop.duckdb",
        "select scenario, n_users, n_lists, round(revenue_per_user * n_users) from results "
        "where experiment = 'spring' order by scenario",
    )
    arm_sizes = arms.value_counts()
    assert totals == [
        ("plain", arm_sizes["plain"], arm_sizes["plain"], 0),
        ("varied", arm_sizes["varied"], arm_sizes["varied"] + 1, 10),
    ]
