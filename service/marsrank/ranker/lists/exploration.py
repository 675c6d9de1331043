"""Gives places to newcomers: items that training never saw, and that have too few events for the model to go by.

A newcomer's click rate has a gamma distribution. It starts from how this shop's newcomers have done so far, and follows
the item's own looks and clicks. The item takes a place if a hopeful guess of that rate, for this user, beats the item
that would be there. So a poor one stops by itself. A good one is judged after a few clicks. It is then no longer
explored, and keeps the place that its own click rate earns until the model takes over.
"""

import zlib
from typing import Any

import numpy as np

from marsrank.arrays import Flags, Floats, Ints
from marsrank.events import DAY_MS
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.kernels import inner_kernel, kernel
from marsrank.ranker.lists.ordering import LARGEST_SCORE, falling_order, nth_highest
from marsrank.ranker.model.model import Model
from marsrank.ranker.requests.query import Query
from marsrank.ranker.requests.request_ids import MOST_EXPLORED

JUDGED_FROM_CLICKS, NEW_UP_TO_EVENTS = 8.0, 200.0
REPORTS_LAST_MS = 7 * DAY_MS  # with no report for longer, nothing would ever judge an item
# The first guess of newcomers' mean click rate, as a share of the lists', and its weight in clicks.
FIRST_GUESS, FIRST_GUESS_CLICKS = 0.4, 2.0
SHAPE = 0.4  # a low one says that most newcomers are far below the mean, and a few far above
HOPE = 1.5  # in standard deviations
USUALLY_LEFT = 0.75
GIVE_UP_BELOW = 0.3  # of the lists' click rate
# The model has never seen a newcomer chosen, so its guess counts in part. It is set against that of one which it
# favours, since those are the ones that get shown, and so the ones that the mean is learned from.
GUESS_POWER, FAVOURED_QUANTILE, MOST_AFFINITY = 0.5, 0.85, 2.0
# A user's appetite for new items comes from how many of their recent events were in the item's first three weeks.
RECENT_EVENTS, NEW_FOR_MS, PRIOR_EVENTS, LEAST_SHARE, MOST_APPETITE = 20, 21 * DAY_MS, 2.0, 0.05, 4.0
FAVOURED_APPETITE = 1.4  # of the users who are shown newcomers, beside that of all
USERS_REMEMBERED = 1000
# For each list the model scores the most promising newcomers that have clicks, and a random few of the others.
PROVEN, SAMPLED, SAMPLED_FROM = 24, 40, 512
# This share of lists gives its last place to an item that was never shown, however poor newcomers have been.
FIRST_SHOWING_SHARE = 0.1
# Finding the newcomers costs a pass over the catalogue, so a large one does it once in so many lists.
_ROWS_A_LIST, _FREE_ROWS = 2000, 40_000


class Explorer:
    def __init__(self, catalog: Catalog, model: Model) -> None:
        self._catalog, self._model, self._showings = catalog, model, catalog.showings
        self._proven: Ints = np.zeros(0, np.int32)
        self._unproven: Ints = np.zeros(0, np.int32)  # twice over, so that a sample may start anywhere
        self._mean_share = FIRST_GUESS
        self._served = np.zeros(2)  # this worker's users: their usual share of events on new items, and their number
        self._reviewed_at, self._lists_since_review = (-1, -1), 1 << 62

    def places(self, query: Query, share: float, top_k: int) -> int:
        """The most places that this list may give."""
        if not share or not self._showings.newest_ms or query.t_now_ms - self._showings.newest_ms > REPORTS_LAST_MS:
            return 0
        self._review()
        if not (len(self._proven) or len(self._unproven) or query.kind == "rank"):
            return 0
        return min(int(share * top_k + 1e-9) or int(_lot(query, b"places") < share * top_k), MOST_EXPLORED)

    def offered(self, query: Query) -> tuple[Ints, Ints]:
        """Rows for a shortlist: it takes the first PROVEN of these that its rules allow, and SAMPLED of those."""
        count = len(self._unproven) // 2
        start = int(_lot(query, b"sample") * count)
        return self._proven, self._unproven[start : start + min(SAMPLED_FROM, count)]

    def lift(
        self, query: Query, rows: Ints, guesses: Floats, factors: Floats, events: Ints, top_k: int, most: int
    ) -> tuple[Floats, Ints]:
        """The candidates' scores with those of newcomers raised, and the up to `most` candidates that are explored.

        `guesses` are the model's float32 scores, and `factors` come from the rules. A factor of 0 rules a candidate
        out. `events` are the rows of the user's RECENT_EVENTS, newest first.
        """
        trend, showings = self._catalog.trend, self._showings
        appetite = _appetite(events, query.history.times_ms, trend.first_ms, self._served)
        shop = trend.counts, showings.counts, self._mean_share, showings.click_rate
        shows_one = _lot(query, b"first") < FIRST_SHOWING_SHARE
        return _lift(rows, self._model.known(rows), guesses, factors, shop, appetite, shows_one, top_k, most)

    def warm_up(self) -> None:
        rows = np.zeros(1, np.int32)
        self.lift(Query(None, [], 0), rows, np.ones(1, np.float32), np.ones(1), rows[:0], 1, 1)

    def _review(self) -> None:
        items, showings = self._catalog.items, self._showings
        self._lists_since_review += 1
        state, size = (items.revision, showings.revision), len(items.ids)
        if state == self._reviewed_at or self._lists_since_review * _ROWS_A_LIST < size - _FREE_ROWS:
            return
        self._reviewed_at, self._lists_since_review = state, 0
        untrained = np.flatnonzero(~self._model.known(np.arange(size)))[1:].astype(np.int32)
        looks, clicks = showings.counts[untrained].T
        self._fit_mean(looks[looks > 0] * showings.click_rate, clicks[looks > 0])
        is_open = (self._catalog.trend.counts[untrained, -1] < NEW_UP_TO_EVENTS) & items.listed[untrained]
        rows, looks, clicks = untrained[is_open], looks[is_open], clicks[is_open]
        hoped, is_proven = _hoped_shares(looks * showings.click_rate, clicks, self._mean_share), clicks > 0
        self._proven = rows[is_proven][np.argsort(-hoped[is_proven], kind="stable")[:SAMPLED_FROM]]
        unproven = rows[~is_proven & ((hoped > GIVE_UP_BELOW) | (looks <= 0))]
        self._unproven = np.tile(unproven[np.argsort(self._catalog.links.table.hashes[unproven])], 2)

    def _fit_mean(self, expected: Floats, clicks: Floats) -> None:
        """By maximum likelihood. Good items get more showings, so the pooled rate would flatter the others."""
        mean = FIRST_GUESS
        for _ in range(4):
            weights = 1 / (1 + mean * expected / SHAPE)
            mean = (FIRST_GUESS_CLICKS + clicks @ weights) / (FIRST_GUESS_CLICKS / FIRST_GUESS + expected @ weights)
        self._mean_share = float(mean)


def _hoped_shares(expected: Any, clicks: Any, mean_share: float) -> Any:
    """A click rate that an item may well have, as a share of the lists'. At the lists' own it had `expected` clicks."""
    shape, exposure = SHAPE + clicks, SHAPE / mean_share + expected * (expected > 0)
    return (shape + HOPE * np.sqrt(shape) * (clicks < JUDGED_FROM_CLICKS)) / exposure


_hoped_share = inner_kernel(_hoped_shares)  # of one item, in a kernel


@kernel
def _lift(
    rows: Ints,
    known: Flags,
    guesses: Floats,
    factors: Floats,
    shop: tuple[Floats, Floats, float, float],
    appetite: float,
    shows_one: bool,
    top_k: int,
    most: int,
) -> tuple[Floats, Ints]:
    events, showings, mean_share, click_rate = shop
    scores, new = np.empty(len(rows), np.float32), np.empty(len(rows), np.int64)
    allowed, unclicked = np.empty(len(rows), np.float32), np.empty(len(rows), np.float32)
    newcomers = allowed_count = unclicked_count = 0
    for place, row in enumerate(rows):
        scores[place] = min(guesses[place] * factors[place], LARGEST_SCORE)
        if not row or not factors[place] > 0:
            continue
        allowed[allowed_count], allowed_count = guesses[place], allowed_count + 1
        if row > 0 and not known[place] and events[row, -1] < NEW_UP_TO_EVENTS:
            new[newcomers], newcomers = place, newcomers + 1
            unclicked[unclicked_count] = guesses[place]
            unclicked_count += showings[row, 1] == 0
    if not newcomers:
        return scores, new[:0]

    # The lists' click rate is that of a usual list, which is this user's best items less a usual fatigue.
    usual_score = _mean_of_best(allowed[:allowed_count], top_k) * USUALLY_LEFT * appetite
    favoured = nth_highest(unclicked[:unclicked_count], unclicked_count - int(unclicked_count * FAVOURED_QUANTILE))
    hoped, keys = np.empty(newcomers, np.float32), np.empty(newcomers, np.int64)
    for at, place in enumerate(new[:newcomers]):
        looks, clicks = showings[rows[place], 0], showings[rows[place], 1]
        # How much more than others this user may like it. Once it has clicks, those are in its guess too.
        affinity = 1.0 if clicks > 0 else min((guesses[place] / max(favoured, 1e-30)) ** GUESS_POWER, MOST_AFFINITY)
        share = _hoped_share(looks * affinity * click_rate, clicks, mean_share)
        hoped[at] = min(affinity * share * factors[place] * usual_score, LARGEST_SCORE)
        keys[at] = hoped.view(np.int32)[at]  # none is negative, so their bits sort as they do

    order, unseen = falling_order(keys), -1
    for at in order:
        if shows_one and unseen < 0 and showings[rows[new[at]], 0] <= 0:
            unseen = new[at]
    tried, found = np.empty(most + 1, np.int64), 0
    for at in order:
        place, is_judged = new[at], showings[rows[new[at]], 1] >= JUDGED_FROM_CLICKS
        if hoped[at] > scores[place] and (is_judged or found < most - (unseen >= 0)):
            scores[place], tried[found] = hoped[at], place
            found += int(not is_judged)
    last_place = nth_highest(scores, top_k) if unseen >= 0 else np.float32(0)
    if unseen >= 0 and scores[unseen] < last_place:
        scores[unseen] = min(max(scores[unseen], last_place * min(factors[unseen], 1) * 1.0001), LARGEST_SCORE)
        tried[found], found = unseen, found + 1
    return scores, tried[:found]


@kernel
def _mean_of_best(scores: Floats, count: int) -> float:
    least, above = nth_highest(scores, count), 0.0
    for score in scores:
        above += max(score - least, 0)
    return float(least + above / min(count, len(scores)))


@inner_kernel
def _appetite(events: Ints, times_ms: Ints, first_ms: Ints, served: Floats) -> float:
    """How much more than others this user goes for new items. The times are the whole history's, oldest first."""
    if not len(events):
        return 1.0
    early, usual = 0, served[0]
    for back, row in enumerate(events):
        early += times_ms[len(times_ms) - 1 - back] - first_ms[row] < NEW_FOR_MS
    share = (early + PRIOR_EVENTS * usual) / (len(events) + PRIOR_EVENTS)
    served[1] += 1
    served[0] += (early / len(events) - usual) / min(served[1], USERS_REMEMBERED)
    return float(min((share + LEAST_SHARE) / (served[0] + LEAST_SHARE) / FAVOURED_APPETITE, MOST_APPETITE))


def _lot(query: Query, purpose: bytes) -> float:
    """From 0 to 1, and the same on every worker."""
    seed = zlib.crc32(b"%b %d %b" % (purpose, query.t_now_ms, (query.user_id or "").encode()))
    return seed * 0x9E3779B1 % 2**32 / 2**32
