"""Live counts and item links, as a team would keep them by hand. Nothing is bounded or approximated."""

import numba
import numpy as np

from loadtest.bench.quality.protocol import Split

DAY_S = 86_400
TREND_HALF_LIVES_DAYS = (1 / 24, 1 / 3, 2.0, 14.0, 120.0, np.inf)
TREND_RATES_PER_S = np.log(2) / (np.array(TREND_HALF_LIVES_DAYS) * DAY_S)
RECENT_LINK_RATE_PER_S = np.log(2) / (30 * DAY_S)
NEAR_EVENTS, FOLLOWS_EVENTS = 20, 3
NEAR, RECENTLY_NEAR, FOLLOWS = range(3)
HISTORY = 50
HISTORY_WEIGHTS = ("by position", "newest only", "15 minutes", "1 day", "30 days", "all alike")
HISTORY_RATES_PER_S = np.log(2) / np.array([900, DAY_S, 30 * DAY_S, np.inf])


def history_weights(ages_s: np.ndarray) -> np.ndarray:
    """How much each past event counts, newest first: [L] -> [HISTORY_WEIGHTS, L]."""
    by_position = 1 / np.arange(1, len(ages_s) + 1)
    return np.vstack([by_position, by_position == 1, np.exp(-np.outer(HISTORY_RATES_PER_S, ages_s))])


class LiveCounts:
    """The state after the split's first `known` events. It only moves forward."""

    def __init__(self, split: Split) -> None:
        self.split, self.known, self.now_s = split, 0, int(split.time_s[0])
        items = len(split.item_ids)
        self.trend = np.zeros((len(TREND_RATES_PER_S), items))
        self.first_s, self.last_s = np.full(items, np.nan), np.full(items, np.nan)
        self._previous = np.full(len(split.user), -1)  # the same user's event before each
        for own in split.events_of_user:
            self._previous[own[1:]] = own[:-1]
        # Every pair that will ever be linked has a cell, which holds 0 until then.
        pairs = np.unique(_pairs(split.item, self._previous, items))
        self._starts = np.searchsorted(pairs, np.arange(items + 1) * items)
        self._others = (pairs % items).astype(np.int32)
        self._links = np.zeros((3, len(pairs)))
        self._growth = np.exp(RECENT_LINK_RATE_PER_S * (split.time_s - split.time_s[split.trained - 1]))

    @property
    def counts(self) -> np.ndarray:
        return self.trend[-1]

    def advance(self, known: int, now_s: int) -> None:
        if now_s > self.now_s:
            self.trend *= np.exp(TREND_RATES_PER_S * (self.now_s - now_s))[:, None]
            self.trend[self.trend < 1e-200] = 0  # subnormal numbers are slow
        items, times_s = self.split.item[self.known : known], self.split.time_s[self.known : known]
        np.add.at(self.trend.T, items, np.exp(np.outer(times_s - now_s, TREND_RATES_PER_S)))
        np.fmin.at(self.first_s, items, times_s)
        np.fmax.at(self.last_s, items, times_s)
        table = self._starts, self._others, self._links
        _link(*table, self.split.item, self._previous, self._growth, self.known, known)
        self.known, self.now_s = known, now_s

    def near(self, items: np.ndarray, weights: np.ndarray, recent: bool = False) -> np.ndarray:
        """Σ weight_i · near[i, j] ÷ √(count_i · count_j), for each row of weights: [W, L] -> [W, items]."""
        links = self._links[RECENTLY_NEAR if recent else NEAR]
        scale = 1 / np.sqrt(np.maximum(self.counts, 1))
        sums = _sum_rows(self._starts, self._others, links, items, (weights * scale[items]).T.copy()).T * scale
        return sums / self._growth[self.known - 1] if recent else sums

    def follows(self, items: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Σ weight_i · follows[i, j] ÷ Σ_j follows[i, j]: [W, L] -> [W, items]."""
        links = self._links[FOLLOWS]
        totals = np.array([links[self._starts[item] : self._starts[item + 1]].sum() for item in items])
        return _sum_rows(self._starts, self._others, links, items, (weights / np.maximum(totals, 1)).T.copy()).T


@numba.njit(cache=True)
def _pairs(item, previous, items):
    pairs = []
    for event in range(len(item)):
        earlier, distance = previous[event], 1
        while earlier >= 0 and distance <= NEAR_EVENTS:
            pairs.append(item[earlier] * items + item[event])
            pairs.append(item[event] * items + item[earlier])
            earlier, distance = previous[earlier], distance + 1
    return np.array(pairs)


@numba.njit(cache=True)
def _link(starts, others, links, item, previous, growth, start, stop):
    for event in range(start, stop):
        past, earlier = [], previous[event]
        while earlier >= 0 and len(past) < NEAR_EVENTS:
            past.append(item[earlier])
            earlier = previous[earlier]
        chosen = item[event]
        for place, had in enumerate(past):
            forward = starts[had] + np.searchsorted(others[starts[had] : starts[had + 1]], chosen)
            backward = starts[chosen] + np.searchsorted(others[starts[chosen] : starts[chosen + 1]], had)
            if had != chosen:
                for cell in (forward, backward):
                    links[NEAR, cell] += len(past) ** -0.5
                    links[RECENTLY_NEAR, cell] += len(past) ** -0.5 * growth[event]
            if place < FOLLOWS_EVENTS:
                links[FOLLOWS, forward] += 1 / (place + 1)


@numba.njit(cache=True)
def _sum_rows(starts, others, links, items, weights):
    sums = np.zeros((len(starts) - 1, weights.shape[1]))
    for place, item in enumerate(items):
        for cell in range(starts[item], starts[item + 1]):
            if links[cell]:
                for column in range(weights.shape[1]):
                    sums[others[cell], column] += links[cell] * weights[place, column]
    return sums
