"""Seeded purchase events with preferences, sequences, repeats and baskets, and their catalog."""

import numpy as np
import pandas as pd

# (n_users, n_items, n_events)
EVENT_WORKLOAD_SIZES = {
    "corner-shop": (20_000, 5_000, 400_000),
    "shop": (400_000, 100_000, 10_000_000),
    "marketplace": (400_000, 500_000, 10_000_000),
}
_ITEMS_PER_CLUSTER = 200
_CLUSTERS_PER_USER = 3
# The fractions of events that take the previous item's successor, repeat an item, start an order.
_SUCCESSOR_FRACTION = 0.25
_REPEAT_FRACTION = 0.15
_NEW_ORDER_FRACTION = 0.4
_MAX_CHAIN_LENGTH = 4
_CART_CONVERSION_RATE = 0.4
_START_TIMESTAMP = 1_700_000_000
_SECONDS_PER_YEAR = 365 * 86_400


def generate_events(n_users: int, n_items: int, n_events: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    n_clusters = n_items // _ITEMS_PER_CLUSTER
    activity = rng.lognormal(0, 1.0, n_users)
    event_counts = 1 + rng.multinomial(n_events - n_users, activity / activity.sum())
    users = np.repeat(np.arange(n_users), event_counts)
    first_rows = (np.cumsum(event_counts) - event_counts)[users]

    user_clusters = (n_clusters * rng.random((n_users, _CLUSTERS_PER_USER)) ** 2).astype(int)
    clusters = user_clusters[users, rng.integers(_CLUSTERS_PER_USER, size=n_events)]
    item_offsets = (_ITEMS_PER_CLUSTER * rng.random(n_events) ** 2.5).astype(int)
    items = clusters * _ITEMS_PER_CLUSTER + item_offsets
    cluster_starts = np.arange(n_items) // _ITEMS_PER_CLUSTER * _ITEMS_PER_CLUSTER
    successors = cluster_starts + rng.integers(_ITEMS_PER_CLUSTER, size=n_items)

    type_samples = np.where(np.arange(n_events) == first_rows, 1, rng.random(n_events))
    is_successor = type_samples < _SUCCESSOR_FRACTION
    is_repeat = ~is_successor & (type_samples < _SUCCESSOR_FRACTION + _REPEAT_FRACTION)
    successor_rows = np.flatnonzero(is_successor)
    repeat_rows = np.flatnonzero(is_repeat)
    source_rows = rng.integers(first_rows[repeat_rows], repeat_rows)
    # Each iteration propagates items one step along the chains of dependent events.
    for _ in range(_MAX_CHAIN_LENGTH):
        repeated_items = items[source_rows]  # Read before this iteration's writes.
        items[successor_rows] = successors[items[successor_rows - 1]]
        items[repeat_rows] = repeated_items

    intervals = rng.exponential(size=n_events) * (rng.random(n_events) < _NEW_ORDER_FRACTION)
    elapsed = np.cumsum(intervals)
    elapsed -= elapsed[first_rows]
    start_fractions = rng.random(n_users)[users] * 0.8
    durations = elapsed[first_rows + event_counts[users] - 1] + 1
    year_fractions = start_fractions + (1 - start_fractions) * elapsed / durations
    columns = {
        "user": users + 1,
        "item": _generate_item_ids(n_items)[items],
        "time": _START_TIMESTAMP + year_fractions * _SECONDS_PER_YEAR,
    }
    return pd.DataFrame(columns).astype(int).sort_values("time", kind="stable")


def generate_funnel(
    n_users: int, n_items: int, n_views: int, purchase_rate: float = 0.02
) -> pd.DataFrame:
    """Return view, cart and buy events, with about `purchase_rate` purchases per view.

    Conversion rates vary by item. A cart event follows its view within minutes, and a purchase may
    follow its cart event by weeks.
    """
    rng = np.random.default_rng(3)
    views = generate_events(n_users, n_items, n_views)
    item_multipliers = rng.lognormal(-0.5, 1, n_items + 1)
    cart_rate = (1 / _CART_CONVERSION_RATE) * purchase_rate
    carts = views[rng.random(n_views) < cart_rate * item_multipliers[views.item]]
    carts = carts.assign(time=carts.time + rng.integers(300, size=len(carts)))
    purchases = carts[rng.random(len(carts)) < _CART_CONVERSION_RATE]
    delays = rng.lognormal(11.5, 2, len(purchases)).astype(int)
    purchases = purchases.assign(time=purchases.time + delays)
    purchases = purchases.query(f"time < {_START_TIMESTAMP + _SECONDS_PER_YEAR}")
    events_by_kind = {"view": views, "cart": carts, "buy": purchases}
    events = pd.concat([rows.assign(kind=kind) for kind, rows in events_by_kind.items()])
    return events.sort_values("time", kind="stable")


def generate_catalog(n_items: int) -> pd.DataFrame:
    rng = np.random.default_rng(2)
    clusters = np.arange(n_items) // _ITEMS_PER_CLUSTER
    styles = rng.integers(300, size=n_items)
    columns = {
        "item": _generate_item_ids(n_items),
        "title": [
            f"Style{style} thing{cluster}" for style, cluster in zip(styles, clusters, strict=True)
        ],
        "category": [f"Aisle {cluster % 40}" for cluster in clusters],
        "price": rng.lognormal(2.5, 0.8, n_items).round(2),
        "in_stock": rng.random(n_items) < 0.8,
    }
    return pd.DataFrame(columns)


def _generate_item_ids(n_items: int) -> np.ndarray:
    """Return shuffled ids, so that an id does not leak the item's cluster or popularity."""
    return np.random.default_rng(1).permutation(n_items) + 1
