"""What one model version has seen: λ and α, and the drift window."""

from pathlib import Path
from typing import Any

import numpy as np

from marsrank.arrays import Floats, Ints
from marsrank.monitoring.tally import Tally
from marsrank.monitoring.window import Window
from marsrank.ranker.routes import ROUTES, TIER_STARTS, TIERS, Route
from marsrank.versions.card import ModelCard
from marsrank.versions.reference import BINS

MARS_EDGES = {
    "lambda": (0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0, 1000.0),
    "alpha": (0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99),
}
# A histogram's row is its buckets, the bucket beyond the last edge, and the sum.
MARS_ROW = len(MARS_EDGES["lambda"]) + 2
FLUSH_AT = 256


class VersionMonitor:
    """A request only appends to a list; the binning is done for many requests at once."""

    def __init__(self, folder: Path, version: str, card: ModelCard, window_s: float, digest: str = "") -> None:
        self.version, self.digest, self.card = version, digest, card
        self.distributions = card.reference.distributions
        rates = max(1, *(route.rates for route in card.routes.values()))
        # The arrays' shapes come from the card, so two models of one name must not share files.
        name = f"{version}-{digest}"
        self.mars = Tally(folder, f"mars-{name}", (len(ROUTES), len(MARS_EDGES), len(TIERS), rates, MARS_ROW))
        self.window = Window(folder, f"drift-{name}", (len(self.distributions) + 1) * BINS, window_s)
        self.newest_t_now = Tally(folder, f"clock-{name}", (1,))
        self.tallies = self.mars, self.window.tally, self.newest_t_now
        self._pending: dict[Route, list[tuple[Any, ...]]] = {route: [] for route in ROUTES}

        # One more, last, takes the values that training gave no reference for.
        self._edges = np.full((len(self.distributions) + 1, BINS - 1), np.inf)
        self._number: dict[tuple[str, str, str, str], int] = {}
        for number, one in enumerate(self.distributions):
            self._edges[number, : len(one.edges)] = one.edges
            self._number[one.signal, one.route, one.tier, one.k] = number
        self._mars_numbers = {
            (signal, route): np.array(
                [[self._find(signal, route, tier, str(k)) for k in range(rates)] for tier in TIERS]
            )
            for signal in MARS_EDGES
            for route in ROUTES
        }

    def observe(
        self,
        route: Route,
        history_length: int,
        idle_days: float,
        unknown_share: float | None,
        score: float | None,
        rates: Floats | None,
        mixing: Floats | None,
        t_now_ms: int,
        in_window: bool,
    ) -> None:
        """`unknown_share` and `score` are None where the service chose the candidates: they say nothing of traffic."""
        pending = self._pending[route]
        pending.append((history_length, idle_days, unknown_share, score, t_now_ms, in_window, rates, mixing))
        if len(pending) >= FLUSH_AT:
            self._flush(route)

    def flush(self) -> None:
        for route in ROUTES:
            if self._pending[route]:
                self._flush(route)

    def _flush(self, route: Route) -> None:
        *plain, rates, mixing = zip(*self._pending[route], strict=True)
        self._pending[route] = []
        length, idle_days, unknown_share, score, t_now_ms, in_window = np.array(plain, np.float64)  # None is NaN
        tier, live = np.searchsorted(TIER_STARTS, length, side="right") - 1, in_window > 0
        # A list that its rules left empty may not have reached the model.
        has_mars = np.array([one is not None for one in rates])
        counts = np.zeros(len(self._edges) * BINS)
        for kind, (signal, given) in enumerate(zip(MARS_EDGES, (rates, mixing), strict=True) if has_mars.any() else ()):
            values = np.concatenate([one for one in given if one is not None]).reshape(has_mars.sum(), -1)
            rows, where = self.mars.own[ROUTES.index(route), kind], (tier[has_mars, None], np.arange(values.shape[1]))
            np.add.at(rows, (*where, np.searchsorted(MARS_EDGES[signal], values)), 1)
            np.add.at(rows[..., -1], where, np.nan_to_num(values))
            numbers = self._mars_numbers[signal, route][tier[live & has_mars], : values.shape[1]]
            counts += self._binned(numbers, values[live[has_mars]])
        if not live.any():
            return

        counts[self._find("route") * BINS + ROUTES.index(route)] += live.sum()
        counts += self._binned(self._find("score", route), score[live & ~np.isnan(score)])
        unknown, shares = self._find("unknown_items") * BINS, unknown_share[live]
        counts[unknown : unknown + 2] += np.nansum(1 - shares), np.nansum(shares)
        if route != "cold":
            counts += self._binned(self._find("idle_days"), idle_days[live])
        self.window.add(counts)
        self.newest_t_now.own[0] = t_now_ms[live][-1]

    def _find(self, signal: str, route: str = "", tier: str = "", k: str = "") -> int:
        return self._number.get((signal, route, tier, k), len(self.distributions))

    def _binned(self, numbers: Ints | int, values: Floats) -> Floats:
        bins = numbers * BINS + (values[..., None] > self._edges[numbers]).sum(axis=-1)
        return np.bincount(bins.ravel(), minlength=len(self._edges) * BINS).astype(np.float64)
