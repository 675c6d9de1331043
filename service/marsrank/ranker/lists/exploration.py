"""Gives places to newcomers: items that training never saw, and that have too few events for the model to go by.

A newcomer's click rate has a gamma distribution. It starts from how this shop's newcomers have done so far, and follows
the item's own looks and clicks. The item takes a place if a hopeful guess of that rate, for this user, beats the item
that would be there. So a poor one stops by itself. A good one is judged after a few clicks. It is then no longer
explored, and keeps the place that its own click rate earns until the model takes over.
"""

import zlib

import numpy as np

from marsrank.arrays import Flags, Floats, Ints
from marsrank.events import DAY_MS
from marsrank.ranker.catalog.catalog import Catalog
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
        self._unproven: Ints = np.zeros(0, np.int32)
        self._mean_share, self._usual_share, self._users = FIRST_GUESS, 0.0, 0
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
        start = int(_lot(query, b"sample") * len(self._unproven))
        places = np.arange(start, start + min(SAMPLED_FROM, len(self._unproven)))
        return self._proven, self._unproven.take(places, mode="wrap")

    def lift(
        self,
        query: Query,
        rows: Ints,
        guesses: Floats,
        factors: Floats,
        top_k: int,
        most: int,
    ) -> tuple[Floats, Ints]:
        """The candidates' scores with those of newcomers raised, and the up to `most` candidates that are explored.

        `guesses` are the model's scores, and `factors` come from the rules. A factor of 0 rules a candidate out.
        """
        scores = guesses * factors
        new = np.flatnonzero(self._are_newcomers(rows) & (factors > 0))
        if not len(new):
            return scores, new
        looks, clicks = self._showings.counts[rows[new]].T
        affinity = _affinity(guesses[new], clicks)
        # The lists' click rate is that of a usual list, which is this user's best items less a usual fatigue.
        usual_score = np.sort(guesses[factors > 0])[-top_k:].mean() * USUALLY_LEFT * self._appetite(query)
        hoped = affinity * self._hoped_shares(looks * affinity, clicks) * factors[new] * usual_score
        best = np.argsort(-hoped, kind="stable")
        unseen = best[looks[best] <= 0][:1] if _lot(query, b"first") < FIRST_SHOWING_SHARE else best[:0]
        gaining, is_judged = hoped > scores[new], clicks >= JUDGED_FROM_CLICKS
        tried = best[(gaining & ~is_judged)[best]][: most - len(unseen)]
        for raised in tried, gaining & is_judged:
            scores[new[raised]] = hoped[raised]
        for first in new[unseen]:
            last_place = np.sort(scores)[-top_k:][0]
            if scores[first] < last_place:
                scores[first] = max(scores[first], last_place * min(factors[first], 1) * 1.0001)
                tried = np.append(tried, unseen)
        return scores, new[tried]

    def _appetite(self, query: Query) -> float:
        """How much more than others this user goes for new items. The others are those whom this worker has served."""
        recent = query.history[-RECENT_EVENTS:]
        if not len(recent):
            return 1.0
        first_ms = self._catalog.trend.first_ms[self._catalog.items.find(recent.items)]
        early = int(np.count_nonzero(recent.times_ms - first_ms < NEW_FOR_MS))
        share = (early + PRIOR_EVENTS * self._usual_share) / (len(recent) + PRIOR_EVENTS)
        self._users += 1
        self._usual_share += (early / len(recent) - self._usual_share) / min(self._users, USERS_REMEMBERED)
        return min((share + LEAST_SHARE) / (self._usual_share + LEAST_SHARE) / FAVOURED_APPETITE, MOST_APPETITE)

    def _are_newcomers(self, rows: Ints) -> Flags:
        events = self._catalog.trend.counts[:, -1].take(rows, mode="clip")
        found: Flags = (rows > 0) & (events < NEW_UP_TO_EVENTS) & ~self._model.known(rows)
        return found

    def _hoped_shares(self, looks: Floats, clicks: Floats) -> Floats:
        """A click rate that the item may well have, as a share of the lists'."""
        shape, exposure = SHAPE + clicks, SHAPE / self._mean_share + looks.clip(0) * self._showings.click_rate
        shares: Floats = (shape + HOPE * np.sqrt(shape) * (clicks < JUDGED_FROM_CLICKS)) / exposure
        return shares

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
        is_open = self._are_newcomers(untrained) & items.listed[untrained]
        rows, looks, clicks = untrained[is_open], looks[is_open], clicks[is_open]
        hoped, is_proven = self._hoped_shares(looks, clicks), clicks > 0
        self._proven = rows[is_proven][np.argsort(-hoped[is_proven], kind="stable")[:SAMPLED_FROM]]
        unproven = rows[~is_proven & ((hoped > GIVE_UP_BELOW) | (looks <= 0))]
        self._unproven = unproven[np.argsort(self._catalog.links.table.hashes[unproven])]

    def _fit_mean(self, expected: Floats, clicks: Floats) -> None:
        """By maximum likelihood. Good items get more showings, so the pooled rate would flatter the others."""
        mean = FIRST_GUESS
        for _ in range(4):
            weights = 1 / (1 + mean * expected / SHAPE)
            mean = (FIRST_GUESS_CLICKS + clicks @ weights) / (FIRST_GUESS_CLICKS / FIRST_GUESS + expected @ weights)
        self._mean_share = float(mean)


def _affinity(guesses: Floats, clicks: Floats) -> Floats:
    """How much more than others this user may like each newcomer. Once one has clicks, those are in its guess too."""
    unclicked = np.sort(guesses[clicks == 0])
    favoured = max(float(unclicked[int(len(unclicked) * FAVOURED_QUANTILE)]), 1e-30) if len(unclicked) else 1.0
    return np.where(clicks > 0, 1, np.minimum((guesses.astype(np.float64) / favoured) ** GUESS_POWER, MOST_AFFINITY))


def _lot(query: Query, purpose: bytes) -> float:
    """From 0 to 1, and the same on every worker."""
    seed = zlib.crc32(b"%b %d %b" % (purpose, query.t_now_ms, (query.user_id or "").encode()))
    return seed * 0x9E3779B1 % 2**32 / 2**32
