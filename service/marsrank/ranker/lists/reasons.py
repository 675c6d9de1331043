"""`because`: for each item of a list, the past item that a shopper would accept as its reason, if there is one."""

from typing import Any

import numpy as np

from marsrank.arrays import Flags, Floats, Ints
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.catalog.links import (
    MARKS,
    NEAR,
    WIDEST,
    LinkTable,
    find_links,
    link_at,
    link_total,
    links_left,
    prefetch_links,
)
from marsrank.ranker.catalog.trend import HALF_LIVES_DAYS, RATES_PER_MS
from marsrank.ranker.kernels import kernel, trailing_zeros
from marsrank.ranker.key_sets import new_set, slot_in
from marsrank.ranker.lists.rules import Rules
from marsrank.ranker.lists.titles import Titles, TitleWords, compare_titles
from marsrank.ranker.requests.query import Query
from marsrank.ranker.routes import MODEL_EVENTS

MOST_PLACES = 100
PAST_ITEMS = min(MODEL_EVENTS, 63)  # one bit each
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
        had, past = set[str](), list(query.items[-PAST_ITEMS:])[::-1]
        past_rows = catalog.items.find(past)
    else:
        had = set(listed).intersection((history.whole() if request.only_seen else history).items)
        past, past_rows = history.items[::-1], rules.event_rows(0 if query.plain == "buy_again" else PAST_ITEMS)
        # Lines such as postage have strong links, and a shop that keeps them out of its lists wants them in no reason.
        if unfit := {*history.rejected_items(), *map(str, request.exclude or ())}:
            had, past_rows = had - unfit, past_rows * [item not in unfit for item in past[: len(past_rows)]]
    rows, trend = np.concatenate((rows[:MOST_PLACES], past_rows), dtype=np.int32, casting="unsafe"), catalog.trend
    counts, words = (trend.counts, trend.totals, trend.reference_ms, trend.newest_ms), titles.words_of(rows)
    causes = _causes(tuple(catalog.links.table), counts, words, catalog.items.available, rows, len(listed))
    found = {place: past[cause] for place, cause in causes.tolist() if place not in explored}
    return found | {place: item for place, item in enumerate(listed) if item in had} if had else found


@kernel
def _causes(
    links: tuple[Any, ...],
    trend: tuple[Floats, Floats, int, int],
    words: TitleWords,
    available: Flags,
    rows: Ints,
    listed: int,
) -> Ints:
    """`rows` has the listed items, and then the past ones, newest first. Gives places, each with its cause among those.

    Only the pairs that have a link or two words in common are judged. A set of past items is the bits of an integer.
    """
    table, (counts, totals, reference_ms, now_ms), past = LinkTable(*links), trend, rows[listed:]
    marks, past_rows, past_words = np.zeros(MARKS, np.uint8), new_set(len(past)), new_set(words[0][listed:].size)
    newest, having = np.zeros(len(past_rows), np.int64), np.zeros(len(past_words), np.int64)
    for back in range(len(past) - 1, -1, -1):
        if past[back] > 0 and available[past[back]]:
            slot = slot_in(past_rows, int(past[back]))
            marks[np.uint16(past[back])], past_rows[slot], newest[slot] = 1, past[back], back
            for word in words[0][listed + back]:
                if word:
                    slot = slot_in(past_words, int(word))
                    past_words[slot], having[slot] = word, having[slot] | 1 << back

    # All links are found before any is read, so that their counts arrive from memory together.
    found = np.empty((listed, WIDEST + 1), np.uint16)
    for place in range(listed):
        prefetch_links(table, rows[min(place + 2, listed - 1)])
        found[place, WIDEST] = find_links(table, rows[place], marks, found[place])

    left, strengths = np.exp((reference_ms - now_ms) * _RATE_PER_MS), np.zeros(len(past))
    causes, count = np.empty((listed, 2), np.int64), 0
    for place in range(listed):
        row, once, judged, best = max(rows[place], 0), 0, 0, 0.0
        for word in words[0][place]:
            sharing = having[slot_in(past_words, int(word))] if word else 0
            once, judged = once | sharing, judged | (once & sharing)
        events, fading = max(counts[row, _RATE] * left, 1.0), links_left(table, row, now_ms, NEAR)
        total = link_total(table, row, NEAR) * fading
        # An event's links are divided by the root of their number, and an item's total tells that root.
        spread = max(total / (2 * events), 1.0)
        for link in found[place, : found[place, WIDEST]]:
            neighbour, near, _, _ = link_at(table, row, link)
            slot = slot_in(past_rows, int(neighbour))
            if past_rows[slot] and near * fading * spread >= LEAST_TOGETHER:
                theirs = max(counts[neighbour, _RATE] * left, 1.0)
                if near * fading >= LEAST_LIFT * total * theirs / (totals[_RATE] * left):
                    strengths[newest[slot]] = near * fading * spread / np.sqrt(events * theirs) / STRONG_SHARE
                    judged |= 1 << newest[slot]
        while judged:
            back, judged = trailing_zeros(judged), judged & (judged - 1)
            cosine, shared, _ = compare_titles(words, place, listed + back)
            tie, title, strengths[back] = strengths[back], cosine / LIKE_TITLE, 0
            is_clear = tie >= 1 or (title >= 1 and shared >= LEAST_WORDS) or (tie > 0 and tie + title >= BOTH_CLOSE)
            if is_clear and tie + title > best:
                causes[count, 0], causes[count, 1], best = place, back, tie + title
        count += int(best > 0)
    return causes[:count]
