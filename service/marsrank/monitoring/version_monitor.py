"""What one model version has served: requests, latency, λ and α, and the drift window."""

from bisect import bisect_left
from pathlib import Path
from typing import Any

import numpy as np

from marsrank.arrays import Floats, Ints
from marsrank.monitoring.tally import Tally
from marsrank.monitoring.window import Window
from marsrank.ranker.routes import ROUTES, TIER_STARTS, TIERS, Route
from marsrank.versions.card import ModelCard
from marsrank.versions.graph import ALPHA, LAMBDA
from marsrank.versions.reference import BINS

LATENCY_EDGES_S = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5)
MARS_EDGES = {
    LAMBDA: (0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0, 1000.0),
    ALPHA: (0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99),
}
# A histogram's row is its buckets, the bucket beyond the last edge, and the sum.
LATENCY_ROW, MARS_ROW = len(LATENCY_EDGES_S) + 2, len(MARS_EDGES[LAMBDA]) + 2
FLUSH_AT = 256


class VersionMonitor:
    """A request only appends to a list; the binning is done for many requests at once."""

    def __init__(self, folder: Path, version: str, card: ModelCard, window_s: float) -> None:
        self.version, self.card = version, card
        self.distributions = card.reference.distributions
        rates = max(1, *(route.rates for route in card.routes.values()))
        self.latency = Tally(folder, f"latency-{version}", (len(ROUTES), 2, LATENCY_ROW))  # route, degraded
        self.mars = Tally(folder, f"mars-{version}", (len(ROUTES), len(MARS_EDGES), len(TIERS), rates, MARS_ROW))
        self.window = Window(folder, f"drift-{version}", (len(self.distributions) + 1) * BINS, window_s)
        self.newest_t_now = Tally(folder, f"clock-{version}", (1,))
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

    def served(self, route: Route, degraded: bool, seconds: float) -> None:
        row = (ROUTES.index(route) * 2 + degraded) * LATENCY_ROW
        self.latency.cells[row + bisect_left(LATENCY_EDGES_S, seconds)] += 1
        self.latency.cells[row + LATENCY_ROW - 1] += seconds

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
        pending = self._pending[route]
        in_window &= score is not None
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
        length, idle_days, unknown_share, score, t_now_ms, in_window = np.array(plain, np.float64)
        tier, live = np.searchsorted(TIER_STARTS, length, side="right") - 1, in_window > 0
        mars = {} if rates[0] is None else {LAMBDA: np.array(rates), ALPHA: np.array(mixing)}
        for kind, (signal, values) in enumerate(mars.items()):
            rows = self.mars.own[ROUTES.index(route), kind]
            where = tier[:, None], np.arange(values.shape[1])
            np.add.at(rows, (*where, np.searchsorted(MARS_EDGES[signal], values)), 1)
            np.add.at(rows[..., -1], where, np.nan_to_num(values))
        if not live.any():
            return

        counts = self._binned(self._find("score", route), score[live])
        counts[self._find("route") * BINS + ROUTES.index(route)] += live.sum()
        unknown = self._find("unknown_items") * BINS
        counts[unknown : unknown + 2] += (1 - unknown_share[live]).sum(), unknown_share[live].sum()
        if route != "cold":
            counts += self._binned(self._find("idle_days"), idle_days[live])
        for signal, values in mars.items():
            counts += self._binned(self._mars_numbers[signal, route][tier[live], : values.shape[1]], values[live])
        self.window.add(counts)
        self.newest_t_now.own[0] = t_now_ms[live][-1]

    def _find(self, signal: str, route: str = "", tier: str = "", k: str = "") -> int:
        return self._number.get((signal, route, tier, k), len(self.distributions))

    def _binned(self, numbers: Ints | int, values: Floats) -> Floats:
        bins = numbers * BINS + (values[..., None] > self._edges[numbers]).sum(axis=-1)
        return np.bincount(bins.ravel(), minlength=len(self._edges) * BINS).astype(np.float64)
