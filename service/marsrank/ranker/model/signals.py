"""What the live catalogue says of each candidate: its trend, its links with the history, and the user's own habits.

Serving calls this with the catalogue as it is. Training calls it with the catalogue as it was at each example's moment.
In the kernels an index is made unsigned where that spares a test for counting from the end.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from marsrank.arrays import Floats, Ints
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.catalog.items import with_room
from marsrank.ranker.catalog.links import FOLLOWS, FRESH, KINDS, NEAR, WIDEST, LinkTable, links_left, row_to_add_to
from marsrank.ranker.catalog.trend import RATES, RATES_PER_MS
from marsrank.ranker.kernels import AHEAD, LINE, inner_kernel, kernel, prefetch
from marsrank.ranker.model.declared import Overrides
from marsrank.ranker.model.features import FeatureGroup
from marsrank.ranker.model.featuriser import Featuriser
from marsrank.ranker.spelling import CATEGORY

# A candidate's signals. Links and repeats are summed over the history: evenly (ALL), by MARS's weight, by its fastest
# rate alone (FAST), by 1 / position (PLACE), or for the newest event only (LAST).
TREND, HAS_EVENTS = 0, RATES
NEAR_ALL, NEAR_MARS, NEAR_FAST, NEAR_PLACE, NEAR_LAST, NEAR_BEST, HOP, FRESH_ALL, FRESH_PLACE = range(7, 16)
LINKED, FOLLOWS_LAST, FOLLOWS_MARS, FOLLOWS_PLACE = range(16, 20)
HAD_ALL, HAD_MARS, HAD_PLACE, HAD_LATELY, HAD_IN_VISIT, HAD_ACTION = range(20, 26)
# How much of the history shares the candidate's categories, and its other tokens, such as a brand or a title's words.
CATEGORY_ALL, CATEGORY_PLACE, WORDS = range(26, 29)
# The trend of the user's own items at these rates, which says whether they go for new or for lasting ones.
OWN_TREND, OWN_TREND_RATES = 29, (1, 3, 5)
CHOICE_SIGNALS = 32
SKIP_TREND, SKIPPED = CHOICE_SIGNALS, CHOICE_SIGNALS + RATES
CLICK_SIGNALS = SKIPPED + 1

# HOP is NEAR one link further on: from the strongest neighbours of the newest events.
HOP_EVENTS, HOP_ITEMS = 10, 10

# Each signal x reaches a model as about log2(1 + gain · x) / 4. The gain says how small an x still counts.
GAINS = np.full(CLICK_SIGNALS, 4.0, np.float32)
GAINS[NEAR_ALL:LINKED], GAINS[FOLLOWS_LAST:HAD_ALL] = 512.0, 256.0
GAINS[[HAD_LATELY, HAD_ACTION, CATEGORY_ALL, CATEGORY_PLACE, WORDS]] = 32.0
_ONE_BITS, _BITS_A_UNIT = 0x3F800000, np.float32(1 / (4 * 2**23))

_MARKS, _EPOCHS_KEPT = 1 << 16, 8


class Past(NamedTuple):
    """Histories, newest first and padded with 0."""

    rows: Ints  # int32 [B, L]
    ages_days: Floats  # float32 [B, L]
    actions: Ints  # int32 [B, L]
    link_weights: Floats  # float32 [B, up to model_events, 2]: MARS's weight, and that of its fastest rate alone
    skipped_rows: Ints  # int32 [B, any]


class _Scratch(NamedTuple):
    """Between two users, `places`, `marks` and `strengths` are all zero."""

    places: Ints  # by row: its last place among the candidates, from 1 on
    marks: Ints  # by a row's low bits: 1 if it may be a candidate. Unlike `places`, it fits the quickest cache.
    strengths: Floats  # by row: its link with the newest events
    slots: Ints  # [sources, WIDEST]: the slots of each source's links that matter
    slot_counts: Ints
    hops: Ints  # [HOP_ITEMS + 1], strongest first
    hop_strengths: Floats
    left: Floats  # [_EPOCHS_KEPT, 3]: an epoch, and what is left of its slow and of its fast counts


class Signals:
    def __init__(
        self, featuriser: Featuriser, catalog: Catalog, trained: Floats, trained_rows: Ints, tokens: Callable[[], Ints]
    ) -> None:
        """`trained` is the trend and the skips at the end of training, float32 [rows, 2, RATES], with row 0 blank.
        `tokens` gives the items' feature tokens, int32 by catalogue row."""
        self.width = CLICK_SIGNALS if featuriser.reads_skips else CHOICE_SIGNALS
        self._featuriser, self._catalog, self._trained_rows, self._tokens = featuriser, catalog, trained_rows, tokens
        self._trained = trained.view()
        self._trained.flags.writeable = False  # as a mapped file is, so that one compiled kernel serves both
        self._traffic, self._least = np.array(featuriser.traffic), np.array(featuriser.least_traffic or [0.0] * RATES)
        self._trained_totals = trained[:, 0].sum(axis=0, dtype=np.float64)
        self._action_worth = np.array(featuriser.action_worth, np.float32)
        self._token_weights, self._category_slots = _token_weights(featuriser.item)
        self._token_sums = np.zeros((len(self._token_weights), 2), np.float32)
        self._no_overrides = np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros((0, 0), np.int32)
        sources = featuriser.model_events + HOP_ITEMS
        self._scratch = _Scratch(
            places=np.zeros(WIDEST, np.int32),
            marks=np.zeros(_MARKS, np.uint8),
            strengths=np.zeros(WIDEST, np.float32),
            slots=np.zeros((sources, WIDEST), np.uint16),
            slot_counts=np.zeros(sources, np.int32),
            hops=np.zeros(HOP_ITEMS + 1, np.int32),
            hop_strengths=np.zeros(HOP_ITEMS + 1, np.float32),
            left=np.zeros((_EPOCHS_KEPT, 3), np.float32),
        )
        self._revisions: tuple[int, int, int] | None = None
        self._gains = np.zeros((4, RATES))

    def fill(self, past: Past, rows: Ints, signals: Floats, overrides: Overrides | None = None) -> None:
        """Writes the first `width` columns of `signals`, a new float32 array of zeros [B, N, width or more]."""
        trend, skips = self._catalog.trend, self._catalog.skips
        if self._revisions != (revisions := (trend.revision, skips.revision, trend.size)):
            self._revisions = revisions
            self._follow_catalog()
        arguments: tuple[Any, ...] = (*self._catalog.links.table, *self._scratch, *past)
        arguments += trend.newest_ms, self._action_worth, self._featuriser.typical_age_days, rows, signals
        _of_history(*arguments)
        read = past.rows, past.link_weights.shape[1]
        own: tuple[Ints, Ints, Ints] = (
            (overrides.users, overrides.places, overrides.features.tokens) if overrides else self._no_overrides
        )
        tokens = self._tokens(), self._token_weights, *self._category_slots, self._token_sums
        _of_tokens(*tokens, *read, *own, rows, signals)
        counts = trend.counts, skips.counts, self._trained, self._trained_rows
        _of_trend_and_compress(*counts, self._gains, self.width == CLICK_SIGNALS, *read, rows, signals)

    def _follow_catalog(self) -> None:
        trend, skips, scratch = self._catalog.trend, self._catalog.skips, self._scratch
        if len(scratch.places) < trend.size:
            places, strengths = (with_room(table, trend.size) for table in (scratch.places, scratch.strengths))
            self._scratch = scratch._replace(places=places, strengths=strengths)
        newest_ms = max(trend.newest_ms, skips.newest_ms)
        ages_ms = newest_ms - trend.reference_ms, newest_ms - skips.reference_ms
        _gains(*ages_ms, trend.totals, self._trained_totals, self._traffic, self._least, self._gains)
        self._gains[3] *= self._featuriser.new_item_events


def _token_weights(group: FeatureGroup) -> tuple[Floats, tuple[int, int]]:
    """By token, and the slots that hold categories. A rarer word says more; padding and missing values say nothing."""
    weights, category_slots = np.zeros(group.token_count, np.float32), (0, 0)
    for feature, slots, missing in group.places:
        if feature.kind != "numeric":
            own = weights[missing + 1 : missing + 1 + len(feature.values)]
            own[:] = 1 if feature.key == CATEGORY else np.log(2 + np.arange(len(own))) / 8
            category_slots = (slots.start, slots.stop) if feature.key == CATEGORY else category_slots
    return weights, category_slots


@kernel
def _gains(
    age_ms: int, skips_age_ms: int, totals: Floats, trained: Floats, traffic: Floats, least: Floats, gains: Floats
) -> None:
    """What to multiply live counts, live skips and training's counts by; and the counts of one event at any time.

    Counts are scaled to the training log's traffic, so they stay in range as a service grows. Where the live traffic is
    far below any that training saw, as in an empty store or years after the log, training's counts make up the rest.
    """
    left, skips_left = np.exp(-age_ms * RATES_PER_MS), np.exp(-skips_age_ms * RATES_PER_MS)
    live = totals * left
    since_training = max(live[-1] - trained[-1], 0.0)
    shortfall = 0.0
    for rate in range(RATES - 1, -1, -1):
        if least[rate] > 0:
            shortfall = max(shortfall, 1 - live[rate] / (least[rate] / 2))
        share = shortfall * max(1 - max(live[rate], since_training) / max(trained[rate], 1e-9), 0.0)
        scale = traffic[rate] / max(live[rate] + share * trained[rate], traffic[rate] / 2, 1e-9)
        gains[0, rate], gains[1, rate], gains[2, rate] = scale * left[rate], scale * skips_left[rate], scale * share
        gains[3, rate] = traffic[rate] / max(traffic[-1], 1e-9)


@inner_kernel
def _of_trend_and_compress(
    counts: Floats,
    skips: Floats,
    trained: Floats,
    trained_rows: Ints,
    gains: Floats,
    with_skips: bool,
    event_rows: Ints,
    read_events: int,
    rows: Ints,
    signals: Floats,
) -> None:
    tables, with_trained = (counts, trained, trained_rows, gains), False
    for rate in range(RATES):
        with_trained |= gains[2, rate] != 0
    for user in range(len(rows)):
        fast = middle = slow = total = np.float32(0)
        for back in range(min(read_events, event_rows.shape[1])):
            if event_rows[user, back]:
                row, weight = max(event_rows[user, back], 0), np.float32(1 / (1 + back))
                is_new = not (with_skips or _count(tables, with_trained, row, RATES - 1) > 0)
                fast += weight * _compressed_count(tables, with_trained, is_new, row, OWN_TREND_RATES[0])
                middle += weight * _compressed_count(tables, with_trained, is_new, row, OWN_TREND_RATES[1])
                slow += weight * _compressed_count(tables, with_trained, is_new, row, OWN_TREND_RATES[2])
                total += weight
        share = np.float32(1) / max(total, np.float32(1e-9))

        for place in range(rows.shape[1]):
            if place + AHEAD < rows.shape[1]:
                prefetch(counts, max(rows[user, place + AHEAD], 0) * RATES)
                prefetch(counts, max(rows[user, place + AHEAD], 0) * RATES + RATES - 1)
            row, own = max(rows[user, place], 0), signals[user, place]
            for rate in range(RATES):
                own[TREND + rate] = _count(tables, with_trained, row, rate)
            if own[TREND + RATES - 1] > 0:
                own[HAS_EVENTS] = 1
            elif not with_skips:
                # A log of choices shows no item with no events, so it is taken for a usual one.
                for rate in range(RATES):
                    own[TREND + rate] = gains[3, rate]
            if with_skips:
                then = trained[trained_rows[min(row, len(trained_rows) - 1)] if with_trained else 0]
                for rate in range(RATES):
                    own[SKIP_TREND + rate] = skips[row, rate] * gains[1, rate] + then[1, rate] * gains[2, rate]
                for column in range(CHOICE_SIGNALS, CLICK_SIGNALS):
                    own[column] = _compressed(own[column], column)
        # A pass of its own: reading many values at once just after they were written one by one would stall.
        for place in range(rows.shape[1]):
            own = signals[user, place]
            for column in range(CHOICE_SIGNALS):
                own[column] = _compressed(own[column], column)
            own[OWN_TREND], own[OWN_TREND + 1], own[OWN_TREND + 2] = fast * share, middle * share, slow * share


@inner_kernel
def _count(tables: Any, with_trained: bool, row: int, rate: int) -> np.float32:
    counts, trained, trained_rows, gains = tables
    count = counts[row, rate] * gains[0, rate]
    if with_trained:
        count += trained[trained_rows[min(row, len(trained_rows) - 1)], 0, rate] * gains[2, rate]
    return np.float32(count)


@inner_kernel
def _compressed_count(tables: Any, with_trained: bool, is_new: bool, row: int, rate: int) -> np.float32:
    return _compressed(
        np.float32(tables[3][3, rate]) if is_new else _count(tables, with_trained, row, rate), TREND + rate
    )


@inner_kernel
def _compressed(signal: np.float32, column: int) -> np.float32:
    """A float's bits, read as an integer, rise with its logarithm. That is many times quicker than the exact one."""
    bits = np.float32(signal * GAINS[column] + np.float32(1)).view(np.int32)
    return np.float32(np.int32(bits - np.int32(_ONE_BITS))) * _BITS_A_UNIT


@inner_kernel
def _of_tokens(
    tokens: Ints,
    weights: Floats,
    categories_from: int,
    categories_to: int,
    sums: Floats,
    event_rows: Ints,
    read_events: int,
    own_users: Ints,
    own_places: Ints,
    own_tokens: Ints,
    rows: Ints,
    signals: Floats,
) -> None:
    """`sums` is scratch: by token, its weight times how often the history has it, evenly and by position."""
    override = 0
    for user in range(len(rows)):
        events = 0
        while events < min(read_events, event_rows.shape[1]) and event_rows[user, events]:
            events += 1
        for back in range(events):
            evenly, by_place = np.float32(1 / events), np.float32(1 / (1 + back))
            for token in tokens[max(event_rows[user, back], 0)]:
                sums[np.uint32(token), 0] += weights[np.uint32(token)] * evenly
                sums[np.uint32(token), 1] += weights[np.uint32(token)] * by_place
        for place in range(rows.shape[1] if events else 0):
            if place + AHEAD < rows.shape[1]:
                prefetch(tokens, max(rows[user, place + AHEAD], 0) * tokens.shape[1])
            candidate = tokens[max(rows[user, place], 0)]
            _share_tokens(candidate, weights, categories_from, categories_to, sums, signals[user, place])
        while override < len(own_users) and own_users[override] == user:
            own = signals[user, own_places[override]]
            _share_tokens(own_tokens[override], weights, categories_from, categories_to, sums, own)
            override += 1
        for back in range(events):
            for token in tokens[max(event_rows[user, back], 0)]:
                sums[np.uint32(token), 0] = sums[np.uint32(token), 1] = 0


@inner_kernel
def _share_tokens(
    tokens: Ints, weights: Floats, categories_from: int, categories_to: int, sums: Floats, signals: Floats
) -> None:
    evenly = by_place = categories = of_words = words = np.float32(0)
    for slot in range(len(tokens)):
        token = np.uint32(tokens[slot])
        if categories_from <= slot < categories_to:
            evenly += sums[token, 0]
            by_place += sums[token, 1]
            categories += weights[token]
        else:
            of_words += sums[token, 1]
            words += np.float32(weights[token] > 0)
    categories, words = max(categories, np.float32(1)), max(words, np.float32(1))
    signals[CATEGORY_ALL], signals[CATEGORY_PLACE] = evenly / categories, by_place / categories
    signals[WORDS] = of_words / words


@inner_kernel
def _of_history(
    neighbours: Ints,
    counts: Floats,
    totals: Floats,
    epochs: Ints,
    hashes: Ints,
    places: Ints,
    marks: Ints,
    strengths: Floats,
    slots: Ints,
    slot_counts: Ints,
    hops: Ints,
    hop_strengths: Floats,
    left: Floats,
    event_rows: Ints,
    ages_days: Floats,
    actions: Ints,
    link_weights: Floats,
    skipped_rows: Ints,
    newest_ms: int,
    action_worth: Floats,
    typical_age_days: float,
    rows: Ints,
    signals: Floats,
) -> None:
    """The tuples come apart, since a kernel takes much longer to check a tuple's types than its arrays'."""
    links = LinkTable(neighbours, counts, totals, epochs, hashes)
    scratch = _Scratch(places, marks, strengths, slots, slot_counts, hops, hop_strengths, left)
    for kept in range(_EPOCHS_KEPT):
        left[kept, 0] = -1
    for user in range(len(rows)):
        events, candidates, own = event_rows[user], rows[user], signals[user]
        if not events[0] and skipped_rows.shape[1] == 1 and not skipped_rows[user, 0]:
            continue
        read = events[: link_weights.shape[1]]
        for row in read[:HOP_EVENTS]:
            _prefetch_neighbours(links, row)
        for place in range(len(candidates)):
            row = candidates[place]
            if row > 0:
                places[np.uint32(row)], marks[np.uint16(row)] = place + 1, 1
        _add_repeats(
            events,
            ages_days[user],
            actions[user],
            link_weights[user],
            action_worth,
            typical_age_days,
            candidates,
            places,
            own,
        )
        for row in skipped_rows[user]:
            if row > 0 and places[row]:
                own[places[row] - 1, SKIPPED] += 1
        _add_links(links, scratch, newest_ms, read, link_weights[user], own)

        for place in range(len(candidates) - 1, -1, -1):
            row = candidates[place]
            if row <= 0:
                continue
            last = places[np.uint32(row)] - 1
            if last != place:  # it was sent twice, and its last place has the sums
                for column in range(own.shape[1]):
                    own[place, column] = own[last, column]
            elif own[place, LINKED] + own[place, HOP]:
                # With the same divisor on the event's side, a link is a cosine.
                _, slow_norm, _, fast_norm = _norms(links, left, row, newest_ms)
                for column in range(NEAR_ALL, FRESH_ALL):
                    own[place, column] *= slow_norm
                for column in range(FRESH_ALL, LINKED):
                    own[place, column] *= fast_norm
        for row in candidates:
            places[max(row, 0)] = marks[np.uint16(row)] = 0


@inner_kernel
def _add_repeats(
    events: Ints,
    ages_days: Floats,
    actions: Ints,
    link_weights: Floats,
    action_worth: Floats,
    typical_age_days: float,
    candidates: Ints,
    places: Ints,
    signals: Floats,
) -> None:
    for back in range(len(events)):
        row = events[back]
        if not row:
            break
        # An id that the catalogue lacks is not in `places`, so it is looked for.
        stop = places[row] if row > 0 else len(candidates)
        for place in range(max(stop - 1, 0) if row > 0 else 0, stop):
            if candidates[place] == row:
                had = signals[place]
                if not had[HAD_ALL]:
                    had[HAD_PLACE], had[HAD_LATELY] = 1 / (1 + back), typical_age_days / ages_days[back]
                had[HAD_ALL] += 1
                had[HAD_MARS] += link_weights[back, 0] if back < len(link_weights) else 0
                had[HAD_IN_VISIT] += ages_days[0] / ages_days[back]
                had[HAD_ACTION] = max(had[HAD_ACTION], action_worth[actions[back]])


@inner_kernel
def _add_links(
    links: LinkTable, scratch: _Scratch, newest_ms: int, events: Ints, link_weights: Floats, signals: Floats
) -> None:
    """All links with candidates are found before any is read, so that their counts arrive from memory together."""
    hop_count = _choose_hops(links, scratch, newest_ms, events[:HOP_EVENTS])
    for hop in range(hop_count):
        _prefetch_neighbours(links, scratch.hops[hop])
    for back in range(len(events)):
        if back + 2 < len(events):
            _prefetch_neighbours(links, events[back + 2])
        _find_candidates(links, scratch, events[back], back)
    for hop in range(hop_count):
        _find_candidates(links, scratch, scratch.hops[hop], len(events) + hop)

    for back in range(len(events)):
        if not scratch.slot_counts[back]:
            continue
        row = events[back]
        slow_left, slow_norm, fast_left, fast_norm = _norms(links, scratch.left, row, newest_ms)
        of_near, of_fresh = slow_left * slow_norm, fast_left * fast_norm
        of_follows = slow_left / (links.totals[row, FOLLOWS] * slow_left + np.float32(2))
        mars, fast, by_place = link_weights[back, 0], link_weights[back, 1], np.float32(1 / (1 + back))
        neighbours, counts = links.neighbours[row], links.counts[row]
        for slot in scratch.slots[back, : scratch.slot_counts[back]]:
            place = scratch.places[np.uint32(neighbours[slot])]
            if place:
                own = signals[np.uint32(place - 1)]
                near, fresh = counts[slot, NEAR] * of_near, counts[slot, FRESH] * of_fresh
                follows = counts[slot, FOLLOWS] * of_follows
                own[NEAR_ALL] += near
                own[NEAR_MARS] += near * mars
                own[NEAR_FAST] += near * fast
                own[NEAR_PLACE] += near * by_place
                own[NEAR_BEST] = max(own[NEAR_BEST], near)
                own[FRESH_ALL] += fresh
                own[FRESH_PLACE] += fresh * by_place
                own[LINKED] += np.float32(1)
                own[FOLLOWS_MARS] += follows * mars
                own[FOLLOWS_PLACE] += follows * by_place
                if not back:
                    own[NEAR_LAST], own[FOLLOWS_LAST] = near, follows
    for hop in range(hop_count):
        row, source = scratch.hops[hop], len(events) + hop
        slow_left, slow_norm, _, _ = _norms(links, scratch.left, row, newest_ms)
        for slot in scratch.slots[source, : scratch.slot_counts[source]]:
            place = scratch.places[np.uint32(links.neighbours[row, slot])]
            if place:
                signals[np.uint32(place - 1), HOP] += links.counts[row, slot, NEAR] * slow_left * slow_norm


@inner_kernel
def _choose_hops(links: LinkTable, scratch: _Scratch, newest_ms: int, events: Ints) -> int:
    """Puts the events' strongest neighbours in `hops`, and gives their number. Ties go by the id's hash."""
    strengths, hops, kept = scratch.strengths, scratch.hops, scratch.hop_strengths
    width = links.neighbours.shape[1]
    for back in range(len(events)):
        row, next_row = max(events[back], 0), max(events[min(back + 1, len(events) - 1)], 0)
        neighbours, counts = links.neighbours[row], links.counts[row]
        slow_left, slow_norm, _, _ = _norms(links, scratch.left, row, newest_ms)
        weight = slow_left * slow_norm / np.float32(1 + back)
        for first in range(0, width if row else 0, 4):
            prefetch(links.counts, (next_row * width + first) * KINDS)
            for way in range(4):
                slot: Any = np.uint32(first + way)
                strengths[row_to_add_to(neighbours, slot)] += (counts[slot, NEAR] + counts[slot, FOLLOWS]) * weight

    found, least = 0, np.float32(1e-30)
    for event in events:
        for neighbour in links.neighbours[max(event, 0)][: width if event > 0 else 0]:
            row = np.uint32(neighbour)
            strength, strengths[row] = strengths[row], 0
            if strength >= least:
                place = found
                while place and (strength, links.hashes[row]) > (kept[place - 1], links.hashes[hops[place - 1]]):
                    hops[place], kept[place] = hops[place - 1], kept[place - 1]
                    place -= 1
                hops[place], kept[place] = row, strength
                found = min(found + 1, HOP_ITEMS)
                least = kept[HOP_ITEMS - 1] if found == HOP_ITEMS else least
    return found


@inner_kernel
def _find_candidates(links: LinkTable, scratch: _Scratch, row: int, source: int) -> None:
    """Lists the slots of a row that may hold a candidate. The loop has no branch, since none could be predicted."""
    neighbours, slots, marks, found = links.neighbours[max(row, 0)], scratch.slots[source], scratch.marks, np.uint64(0)
    for slot in range(len(neighbours) if row > 0 else 0):
        slots[found] = slot
        found += np.uint64(marks[np.uint16(neighbours[slot])])
    scratch.slot_counts[source] = found
    for slot in slots[:found]:
        prefetch(links.counts, (row * len(neighbours) + np.int64(slot)) * KINDS + 1)


@inner_kernel
def _prefetch_neighbours(links: LinkTable, row: int) -> None:
    width = links.neighbours.shape[1]
    for slot in range(0, width if row > 0 else 0, LINE):
        prefetch(links.neighbours, row * width + slot)


@inner_kernel
def _norms(links: LinkTable, left: Floats, row: int, newest_ms: int) -> tuple[np.float32, ...]:
    """What is left of a row's slow counts by now, and one over the root of their total. Then the same for the fast."""
    epoch = links.epochs[np.uint32(row)]
    kept = left[epoch & (_EPOCHS_KEPT - 1)]
    if kept[0] != epoch:
        kept[0], kept[1], kept[2] = (
            epoch,
            links_left(links, row, newest_ms, NEAR),
            links_left(links, row, newest_ms, FRESH),
        )
    totals, zero, one = links.totals[np.uint32(row)], np.float32(0), np.float32(1)
    slow_norm = one / np.sqrt(max(totals[NEAR], zero) * kept[1] + one)
    return kept[1], slow_norm, kept[2], one / np.sqrt(max(totals[FRESH], zero) * kept[2] + one)
