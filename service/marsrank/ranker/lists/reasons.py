"""`because`: for each item of a list, the past item that a shopper would accept as its reason, if there is one."""

from typing import Any

import numpy as np

from marsrank.arrays import Flags, Floats, Ints
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.catalog.links import NEAR, LinkTable, link_total, links_left, near_count, prefetch_links
from marsrank.ranker.catalog.trend import HALF_LIVES_DAYS, RATES_PER_MS
from marsrank.ranker.kernels import inner_kernel
from marsrank.ranker.lists.rules import Rules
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
_RATE_PER_MS = float(RATES_PER_MS[_RATE])


def reasons(
    query: Query, rules: Rules, listed: list[str], rows: Ints, explored: list[int], catalog: Catalog, titles: Titles
) -> dict[int, str]:
    """By place in the list. An item that the user has had is its own reason. `similar` names the basket's items."""
    if query.plain == "trending":
        return {}
    history, request, listed = query.history, rules.request, listed[:MOST_PLACES]
    if query.kind == "similar" and query.plain != "buy_again":
        had, past = set[str](), list(query.items[-MODEL_EVENTS:])[::-1]
        past_rows = catalog.items.find(past)
    else:
        had = set(listed).intersection((history.whole() if request.only_seen else history).items)
        past, past_rows = history.items[::-1], rules.event_rows(0 if query.plain == "buy_again" else MODEL_EVENTS)
        # Lines such as postage have strong links, and a shop that keeps them out of its lists wants them in no reason.
        if unfit := {*history.rejected_items(), *map(str, request.exclude or ())}:
            had, past_rows = had - unfit, past_rows * [item not in unfit for item in past[: len(past_rows)]]
    rows, trend = np.concatenate((rows[:MOST_PLACES], past_rows), dtype=np.int32, casting="unsafe"), catalog.trend
    counts, causes = (trend.counts, trend.totals, trend.reference_ms, trend.newest_ms), np.empty(len(listed), np.int64)
    _find_causes(tuple(catalog.links.table), counts, titles.words_of(rows), catalog.items.available, rows, causes)
    found = {place: past[cause] for place, cause in enumerate(causes.tolist()) if cause >= 0 and place not in explored}
    return found | {place: item for place, item in enumerate(listed) if item in had} if had else found


@inner_kernel
def _find_causes(
    links: tuple[Any, ...],
    trend: tuple[Floats, Floats, int, int],
    words: TitleWords,
    available: Flags,
    rows: Ints,
    causes: Ints,
) -> None:
    """`rows` has the listed items, and then the past ones, newest first. A cause is one of those, or -1."""
    table, (counts, totals, reference_ms, now_ms), listed = LinkTable(*links), trend, len(causes)
    left = np.exp((reference_ms - now_ms) * _RATE_PER_MS)
    for row in rows[:listed]:
        prefetch_links(table, row)
    for place in range(listed):
        row, best, causes[place] = max(rows[place], 0), 0.0, -1
        events, fading = max(counts[row, _RATE] * left, 1.0), links_left(table, row, now_ms, NEAR)
        total = link_total(table, row, NEAR) * fading
        # An event's links are divided by the root of their number, and an item's total tells that root.
        spread = max(total / (2 * events), 1.0)
        for back in range(listed, len(rows)):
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
