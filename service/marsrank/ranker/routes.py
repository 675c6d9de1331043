"""Routes, and the history tiers that reports and metrics use."""

from typing import Literal

Route = Literal["cold", "sparse", "dense"]
ROUTES: tuple[Route, ...] = ("cold", "sparse", "dense")

TIER_STARTS = (0, 1, 5, 10, 30, 100)
TIERS = ("cold", "1-4", "5-9", "10-29", "30-99", "100+")

DENSE_FROM = 20
STORED_EVENTS = 200
MOST_BARE_ITEMS = 100_000  # ids with events, but with no attributes and in no model
MODEL_EVENTS = 50


def route_for(history_length: int, dense_from: int) -> Route:
    if history_length == 0:
        return "cold"
    return "sparse" if history_length < dense_from else "dense"


def route_lengths(route: Route, dense_from: int) -> range:
    """The history lengths that a route serves."""
    own = [length for length in range(dense_from + 1) if route_for(length, dense_from) == route] or [0, -1]
    return range(own[0], 1 << 16 if route == "dense" else own[-1] + 1)
