"""`because`: for each item of a list, the past item that a shopper would accept as its reason, if there is one."""

import numpy as np

from marsrank.arrays import Flags, Floats, Ints
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.catalog.links import NEAR, LinkTable, link_total, links_left, near_count
from marsrank.ranker.catalog.trend import HALF_LIVES_DAYS, RATES_PER_MS
from marsrank.ranker.kernels import kernel
from marsrank.ranker.lists.titles import Titles, TitleWords, compare_titles
from marsrank.ranker.requests.query import Query
from marsrank.ranker.routes import MODEL_EVENTS

MOST_PLACES = 100
# A link is a reason if the two were chosen together this often, this many times as often as their popularity explains,
# and in this share of their events (the geometric mean of the two shares).
LEAST_TOGETHER, LEAST_LIFT, STRONG_SHARE = 3.0, 3.0, 0.2
# A title is one if it shares this many words, and has this cosine. A link and a title that both come close also do.
LEAST_WORDS, LIKE_TITLE, BOTH_CLOSE = 2, 0.5, 1.4
_RATE = HALF_LIVES_DAYS.index(120.0)  # the nearest to the links' own


def reasons(query: Query, listed: list[str], explored: list[int], catalog: Catalog, titles: Titles) -> dict[int, str]:
    """By place in the list. An item that the user has had is its own reason. `similar` names the basket's items."""
    if query.plain == "trending":
        return {}
    history, listed = query.history, listed[:MOST_PLACES]
    if query.kind == "similar" and query.plain != "buy_again":
        had, past = set[str](), list(query.items[-MODEL_EVENTS:])
    else:
        had = set((history.whole() if query.rules and query.rules.only_seen else history).items)
        past = [] if query.plain == "buy_again" else history.items[-MODEL_EVENTS:]
        # Lines such as postage have strong links, and a shop that keeps them out of its lists wants them in no reason.
        if unfit := {*history.rejected_items(), *map(str, (query.rules and query.rules.exclude) or ())}:
            had, past = had - unfit, [item for item in past if item not in unfit]
    found = {place: item for place, item in enumerate(listed) if item in had}
    if past and (places := [place for place in range(len(listed)) if place not in found and place not in explored]):
        rows, trend = catalog.items.find([*map(listed.__getitem__, places), *past]), catalog.trend
        counts = trend.counts, trend.totals, trend.reference_ms, trend.newest_ms
        causes = _causes(catalog.links.table, counts, titles.words_of(rows), catalog.items.available, rows, len(places))
        found |= {place: past[cause] for place, cause in zip(places, causes.tolist(), strict=True) if cause >= 0}
    return found


@kernel
def _causes(
    table: LinkTable,
    trend: tuple[Floats, Floats, int, int],
    words: TitleWords,
    available: Flags,
    rows: Ints,
    listed: int,
) -> Ints:
    """`rows` has the listed items, and then the past ones, oldest first. Gives each one's cause among those, or -1."""
    counts, totals, reference_ms, now_ms = trend
    left, causes = np.exp((reference_ms - now_ms) * RATES_PER_MS[_RATE]), np.full(listed, -1, np.int64)
    for place in range(listed):
        row, best = rows[place], 0.0
        events, fading = max(counts[row, _RATE] * left, 1.0), links_left(table, row, now_ms, NEAR)
        total = link_total(table, row, NEAR) * fading
        # An event's links are divided by the root of their number, and an item's total tells that root.
        spread = max(total / (2 * events), 1.0)
        for back in range(len(rows) - 1, listed - 1, -1):
            if not available[rows[back]]:
                continue
            link, near = 0.0, near_count(table, row, rows[back]) * fading
            if near * spread >= LEAST_TOGETHER:
                theirs = max(counts[rows[back], _RATE] * left, 1.0)
                if near >= LEAST_LIFT * total * theirs / (totals[_RATE] * left):
                    link = near * spread / np.sqrt(events * theirs) / STRONG_SHARE
            cosine, shared, _ = compare_titles(words, place, back)
            title = cosine / LIKE_TITLE
            is_clear = link >= 1 or (title >= 1 and shared >= LEAST_WORDS) or (link > 0 and link + title >= BOTH_CLOSE)
            if is_clear and link + title > best:
                causes[place], best = back - listed, link + title
    return causes
