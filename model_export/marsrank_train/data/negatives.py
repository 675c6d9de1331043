"""Draws the candidates that a choice is ranked against: mostly hard ones, such as a shortlist holds."""

from typing import NamedTuple

import numpy as np

from marsrank.arrays import Floats, Ints
from marsrank.evaluation.timeline import Timeline
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.catalog.links import FRESH, NEAR, WIDEST, LinkSums, LinkTable, add_links, link_total, links_left
from marsrank.ranker.kernels import kernel
from marsrank.ranker.model.signals.inputs import Past

NEGATIVES = 63
# How many are drawn from each source. The rest, with the share of any empty source, are drawn evenly from all items.
OF_LINKS, OF_MATCHES, OF_RECENT = 22, 10, 8
OF_OWN = {True: 10, False: 1}  # by whether the log has repeats
# Two sources are the items of all users' newest events, in windows of these lengths.
RECENT_WINDOWS = (300, 5000)
MATCHES = 64


class _Pool(NamedTuple):
    """What all users' negatives are drawn from at one moment."""

    at_ms: int
    sequence: Ints  # the rows of all events so far, oldest first
    recent: Ints  # [windows, rows]: how often each row is in each of RECENT_WINDOWS
    existing: Ints  # the rows that have had an event
    of_own: int
    rates: Floats  # scratch by row, all 0 between users


class Negatives:
    """Each draw comes with the rate at which its item is drawn. Taking its logarithm from the item's logit, for the
    choice too, makes a softmax over the few a consistent estimate of one over the whole catalogue."""

    def __init__(self, timeline: Timeline, first_ms: Ints, catalog: Catalog, seed: int) -> None:
        order = np.argsort(timeline.events.time_ms, kind="stable")
        self._sequence, self._times_ms = timeline.events.item[order] + 1, timeline.events.time_ms[order]
        self._oldest_first = np.argsort(first_ms, kind="stable").astype(np.int32)
        self._first_ms, self._catalog = first_ms[self._oldest_first], catalog
        self._own = OF_OWN[timeline.repeats]
        self._recent, self._seen = np.zeros((len(RECENT_WINDOWS), len(first_ms)), np.int32), 0
        self._rates, self._random = np.zeros(len(first_ms)), np.random.default_rng(seed)

    def draw(self, at_ms: int, chosen: Ints, past: Past, matches: Ints) -> tuple[Ints, Floats]:
        """For users at one moment, which is never before the last: their choice and NEGATIVES others, and the rates."""
        seen, existing = int(self._times_ms.searchsorted(at_ms)), int(self._first_ms.searchsorted(at_ms))
        _slide(self._sequence, self._seen, seen, self._recent)
        self._seen = seen
        pool = _Pool(at_ms, self._sequence[:seen], self._recent, self._oldest_first[:existing], self._own, self._rates)
        lots = self._random.random((len(chosen), NEGATIVES + 3))
        return _draw(self._catalog.links.table, pool, chosen, past, matches, lots)


@kernel
def _slide(sequence: Ints, start: int, stop: int, recent: Ints) -> None:
    for source, window in enumerate(RECENT_WINDOWS):
        for event in range(start, stop):
            recent[source, sequence[event]] += 1
            if event >= window:
                recent[source, sequence[event - window]] -= 1


@kernel
def _draw(links: LinkTable, pool: _Pool, chosen: Ints, past: Past, matches: Ints, lots: Floats) -> tuple[Ints, Floats]:
    at_ms, sequence, recent, existing, of_own, rates = pool
    rows, log_rates = np.empty((len(chosen), 1 + NEGATIVES), np.int32), np.empty((len(chosen), 1 + NEGATIVES))
    for user in range(len(chosen)):
        drawn, own = rows[user], past.rows[user][past.rows[user] > 0]
        drawn[0], count = chosen[user], 1
        linked = _sum_links(links, at_ms, own, past.link_weights[user], rates)
        # Half by the links' strength and half by its square, which favours the strongest.
        strengths = rates[linked]
        if len(linked):
            shares = (strengths / strengths.sum() + strengths**2 / (strengths**2).sum()) / 2
            rates[linked] = 0
            count = _by_shares(linked, shares, OF_LINKS, lots[user, -1], drawn, count, rates)
        if len(own):
            by_place = 1 / np.arange(4, 4 + matches.shape[1])
            count = _by_shares(
                matches[user], by_place / by_place.sum(), OF_MATCHES, lots[user, -2], drawn, count, rates
            )
            count = _by_shares(own, np.full(len(own), 1 / len(own)), of_own, lots[user, -3], drawn, count, rates)
        of_recent = OF_RECENT if len(own) else 3 * OF_RECENT
        for window in RECENT_WINDOWS:
            for _ in range(of_recent):
                drawn[count] = sequence[-1 - int(lots[user, count - 1] * min(window, len(sequence)))]
                count += 1
        for place in range(count, len(drawn)):
            drawn[place] = existing[int(lots[user, place - 1] * len(existing))]

        for place, row in enumerate(drawn):
            rate = rates[row] + (len(drawn) - count) / len(existing)
            for number, window in enumerate(RECENT_WINDOWS):
                rate += of_recent * recent[number, row] / min(window, len(sequence))
            log_rates[user, place] = np.log(rate)
        rates[linked], rates[own], rates[matches[user]] = 0, 0, 0
    return rows, log_rates


@kernel
def _sum_links(links: LinkTable, at_ms: int, events: Ints, weights: Floats, strengths: Floats) -> Ints:
    """Adds the history's links to `strengths`, and gives the rows that have any."""
    sums, found = LinkSums(strengths, np.empty(len(weights) * WIDEST + 1, np.int32)), 0
    for back, row in enumerate(events[: len(weights)]):
        slow, fast = links_left(links, row, at_ms, NEAR), links_left(links, row, at_ms, FRESH)
        slow /= np.sqrt(link_total(links, row, NEAR) * slow + 1)
        fast /= np.sqrt(link_total(links, row, FRESH) * fast + 1)
        found = add_links(links, row, (slow, fast, slow), weights[back, 0] / 2 + 1 / (1 + back) + 0.05, sums, found)
    return sums.rows[:found]


@kernel
def _by_shares(source: Ints, shares: Floats, draws: int, lot: float, drawn: Ints, count: int, rates: Floats) -> int:
    """Evenly spaced draws from a random start, in one pass. Gives the number of candidates after them."""
    for place, row in enumerate(source):
        rates[row] += draws * shares[place]
    place, reached = 0, shares[0]
    for draw in range(draws):
        while reached * draws < draw + lot and place + 1 < len(source):
            place += 1
            reached += shares[place]
        drawn[count + draw] = source[place]
    return count + draws
