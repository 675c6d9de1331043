"""What one model version has seen: λ and α, and the drift window."""

from collections import defaultdict
from itertools import product

import numpy as np

from marsrank.arrays import Floats, Ints
from marsrank.monitoring.tally import Tally, TallyFile
from marsrank.monitoring.window import SlidingWindow
from marsrank.ranker.kernels import inner_kernel, kernel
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
_VALUES = 7  # how many numbers `observe` keeps of a request, beside λ and α
_MARS_EDGES, _TIER_STARTS = np.array(list(MARS_EDGES.values())), np.array(TIER_STARTS, np.float64)


class VersionMonitor:
    """A request only appends to a list; the binning is done for many requests at once."""

    def __init__(self, file: TallyFile, version: str, card: ModelCard, window_s: float, digest: str = "") -> None:
        self.version, self.digest, self.card = version, digest, card
        self.distributions = card.reference.distributions
        rates = max(1, *(route.rates for route in card.routes.values()))
        # The arrays' shapes come from the card, so two models of one name must not share them.
        name = f"{version}-{digest}"
        self.mars = Tally(file, f"mars-{name}", (len(ROUTES), len(MARS_EDGES), len(TIERS), rates, MARS_ROW))
        self.window = SlidingWindow(file, f"drift-{name}", (len(self.distributions) + 1) * BINS, window_s)
        self.newest_t_now = Tally(file, f"clock-{name}", (1,))
        # By route: each request's values in one flat list, and its λ and α in another, if it has them.
        self._values: dict[Route, list[float]] = {route: [] for route in ROUTES}
        self._decays: dict[Route, list[Floats]] = {route: [] for route in ROUTES}

        # An extra last row takes the values that training gave no reference for.
        self._edges = np.full((len(self.distributions) + 1, BINS - 1), np.inf)
        numbers: dict[tuple[str, ...], int] = defaultdict(lambda: len(self.distributions))
        for number, one in enumerate(self.distributions):
            self._edges[number, : len(one.edges)] = one.edges
            numbers[one.signal, one.route, one.tier, one.k] = number
        # By route: the rows of `_edges` for the plain signals, and those for λ and α.
        self._numbers: dict[Route, tuple[Ints, Ints]] = {}
        for route in ROUTES:
            plain = ("route", ""), ("score", route), ("unknown_items", ""), ("idle_days", "")
            of_mars = [
                numbers[signal, route, tier, str(k)] for signal, tier, k in product(MARS_EDGES, TIERS, range(rates))
            ]
            self._numbers[route] = (
                np.array([numbers[*names, "", ""] for names in plain]),
                np.reshape(of_mars, (len(MARS_EDGES), len(TIERS), rates)),
            )
        self._flush("cold")  # loads the kernel before any request waits for it

    def observe(
        self,
        route: Route,
        history_length: int,
        idle_days: float,
        unknown_share: float,
        score: float,
        rates: Floats | None,
        mixing: Floats | None,
        t_now_ms: int,
        in_window: bool,
    ) -> None:
        """`unknown_share` and `score` are NaN where the service chose the candidates: they say nothing of traffic."""
        values, has_mars = self._values[route], False
        if rates is not None and mixing is not None:
            self._decays[route] += rates, mixing
            has_mars = True
        values += history_length, idle_days, unknown_share, score, t_now_ms, in_window, has_mars
        if len(values) >= FLUSH_AT * _VALUES:
            self._flush(route)

    def flush(self) -> None:
        for route in ROUTES:
            if self._values[route]:
                self._flush(route)

    def _flush(self, route: Route) -> None:
        values, decays = np.fromiter(self._values[route], np.float64).reshape(-1, _VALUES), self._decays[route]
        self._values[route], self._decays[route] = [], []
        decay = np.concatenate(decays, dtype=np.float32) if decays else np.zeros(0, np.float32)
        decay = decay.reshape(-1, len(MARS_EDGES), len(decays[0]) if decays else 1)
        counts, number = np.zeros((len(self._edges), BINS)), ROUTES.index(route)
        if t_now_ms := _bin(number, values, decay, *self._numbers[route], self._edges, self.mars.own[number], counts):
            self.window.add(counts.ravel())
            self.newest_t_now.own[0] = t_now_ms


@kernel
def _bin(
    route: int,
    values: Floats,
    decays: Floats,
    numbers: Ints,
    mars_numbers: Ints,
    edges: Floats,
    mars: Floats,
    counts: Floats,
) -> float:
    """Adds to the histograms of λ and α, and to the window's `counts`. Gives the window's last t_now, or 0."""
    of_route, of_score, of_unknown, of_idle = numbers
    last_ms, with_mars = 0.0, 0
    for length, idle_days, unknown_share, score, t_now_ms, in_window, has_mars in values:
        tier = _below(_TIER_STARTS, length + 1) - 1
        for signal in range(decays.shape[1] if has_mars else 0):
            for k in range(min(decays.shape[2], mars.shape[2])):
                value, row, number = decays[with_mars, signal, k], mars[signal, tier, k], mars_numbers[signal, tier, k]
                row[_below(_MARS_EDGES[signal], value)] += 1
                row[-1] += value if np.isfinite(value) else 0  # one NaN would spoil the sum for ever
                counts[number, _below(edges[number], value)] += in_window
        with_mars += int(has_mars)
        if not in_window:
            continue
        last_ms = t_now_ms
        counts[of_route, route] += 1
        if not np.isnan(score):
            counts[of_score, _below(edges[of_score], score)] += 1
        if not np.isnan(unknown_share):
            counts[of_unknown, 0] += 1 - unknown_share
            counts[of_unknown, 1] += unknown_share
        if length:
            counts[of_idle, _below(edges[of_idle], idle_days)] += 1
    return last_ms


@inner_kernel
def _below(edges: Floats, value: float) -> int:
    count = 0
    for edge in edges:
        count += edge < value
    return count
