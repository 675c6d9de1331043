"""Signals of the links between a history and a candidate.

An index is made unsigned where that spares it a test for counting from the end.
"""

from typing import Any, NamedTuple

import numpy as np

from marsrank.arrays import Floats, Ints
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.catalog.items import with_room
from marsrank.ranker.catalog.links import (
    FOLLOWS,
    FRESH,
    MARKS,
    NEAR,
    WIDEST,
    LinkSums,
    LinkTable,
    add_links,
    find_links,
    id_hash,
    link_at,
    link_epoch,
    link_total,
    links_left,
    prefetch_links,
)
from marsrank.ranker.kernels import inner_kernel
from marsrank.ranker.model.featuriser import Featuriser
from marsrank.ranker.model.signal_table import columns
from marsrank.ranker.model.signals.inputs import Offer, Past

_NEAR = columns("near_all", "near_mars", "near_fast", "near_place", "near_last", "near_best", "near_hop")
_FRESH = columns("fresh_all", "fresh_place")
_OTHERS = columns("linked", "follows_last", "follows_mars", "follows_place")
NEAR_ALL, NEAR_MARS, NEAR_FAST, NEAR_PLACE, NEAR_LAST, NEAR_BEST, NEAR_HOP = _NEAR
FRESH_ALL, FRESH_PLACE = _FRESH
LINKED, FOLLOWS_LAST, FOLLOWS_MARS, FOLLOWS_PLACE = _OTHERS

# A hop starts from the strongest neighbours of the newest events.
HOP_EVENTS, HOP_ITEMS = 10, 10
_EPOCHS_KEPT = 8


class _Scratch(NamedTuple):
    """Between two users, `places`, `marks` and `strengths` are all zero."""

    places: Ints  # by row: its last place among the candidates, from 1 on
    marks: Ints  # by a row's low bits: 1 if it may be a candidate. Unlike `places`, it fits the quickest cache.
    strengths: Floats  # by row: its link with the newest events
    linked: Ints  # the rows that have such a link
    found: Ints  # [sources, WIDEST + 1]: the links of each event and hop that may lead to a candidate, then their count
    hops: Ints  # [HOP_ITEMS + 1], strongest first
    hop_strengths: Floats
    left: Floats  # [_EPOCHS_KEPT, 3]: an epoch, and what is left of its slow and of its fast counts


class LinkSignals:
    def __init__(self, featuriser: Featuriser, catalog: Catalog) -> None:
        self._catalog = catalog
        self._scratch = _Scratch(
            places=np.zeros(1, np.int32),
            marks=np.zeros(MARKS, np.uint8),
            strengths=np.zeros(1, np.float32),
            linked=np.zeros(HOP_EVENTS * WIDEST + 1, np.int32),
            found=np.zeros((featuriser.model_events + HOP_ITEMS, WIDEST + 1), np.uint16),
            hops=np.zeros(HOP_ITEMS + 1, np.int32),
            hop_strengths=np.zeros(HOP_ITEMS + 1, np.float32),
            left=np.zeros((_EPOCHS_KEPT, 3), np.float32),
        )

    def fill(self, past: Past, offer: Offer, raw: Floats) -> None:
        links, scratch, newest_ms = self._catalog.links, self._scratch, self._catalog.trend.newest_ms
        if len(scratch.places) < links.size:
            places, strengths = (with_room(table, links.size) for table in (scratch.places, scratch.strengths))
            self._scratch = scratch._replace(places=places, strengths=strengths)
        _of_links(tuple(links.table), tuple(self._scratch), newest_ms, past.rows, past.link_weights, offer.rows, raw)


@inner_kernel
def _of_links(
    table: Any, arrays: Any, newest_ms: int, event_rows: Ints, link_weights: Floats, rows: Ints, raw: Floats
) -> None:
    links, scratch = LinkTable(*table), _Scratch(*arrays)
    places, marks = scratch.places, scratch.marks
    for kept in range(_EPOCHS_KEPT):
        scratch.left[kept, 0] = -1
    for user in range(len(rows)):
        events, candidates, own = event_rows[user, : link_weights.shape[1]], rows[user], raw[user]
        if not events[0]:
            continue
        for row in events[:HOP_EVENTS]:
            prefetch_links(links, row)
        for place, row in enumerate(candidates):
            if row > 0:
                places[np.uint32(row)], marks[np.uint16(row)] = place + 1, 1
        _sum_links(links, scratch, newest_ms, events, link_weights[user], own)

        for place in range(len(candidates) - 1, -1, -1):
            row = candidates[place]
            if row <= 0:
                continue
            last = places[np.uint32(row)] - 1
            if last != place:  # it was sent twice, and its last place has the sums
                for column in _NEAR + _FRESH + _OTHERS:
                    own[place, column] = own[last, column]
            elif own[place, LINKED] + own[place, NEAR_HOP]:
                # With the same divisor on the event's side, a link is a cosine.
                _, slow_norm, _, fast_norm = _norms(links, scratch.left, row, newest_ms)
                for column in _NEAR:
                    own[place, column] *= slow_norm
                for column in _FRESH:
                    own[place, column] *= fast_norm
        for row in candidates:
            places[max(row, 0)] = marks[np.uint16(row)] = 0


@inner_kernel
def _sum_links(
    links: LinkTable, scratch: _Scratch, newest_ms: int, events: Ints, link_weights: Floats, raw: Floats
) -> None:
    """All links with candidates are found before any is read, so that their counts arrive from memory together."""
    found, hops = scratch.found, scratch.hops[: _choose_hops(links, scratch, newest_ms, events[:HOP_EVENTS])]
    for row in hops:
        prefetch_links(links, row)
    for source in range(len(events) + len(hops)):
        if source + 2 < len(events):
            prefetch_links(links, events[source + 2])
        row = events[source] if source < len(events) else hops[source - len(events)]
        found[source, WIDEST] = find_links(links, row, scratch.marks, found[source])

    for back, row in enumerate(events):
        if not found[back, WIDEST]:
            continue
        slow_left, slow_norm, fast_left, fast_norm = _norms(links, scratch.left, row, newest_ms)
        of_near, of_fresh = slow_left * slow_norm, fast_left * fast_norm
        of_follows = slow_left / (link_total(links, row, FOLLOWS) * slow_left + np.float32(2))
        mars, fast, by_place = link_weights[back, 0], link_weights[back, 1], np.float32(1 / (1 + back))
        for link in found[back, : found[back, WIDEST]]:
            neighbour, near, fresh, follows = link_at(links, row, link)
            place = scratch.places[neighbour]
            if place:
                own = raw[np.uint32(place - 1)]
                near, fresh, follows = near * of_near, fresh * of_fresh, follows * of_follows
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
    for source, row in enumerate(hops, len(events)):
        slow_left, slow_norm, _, _ = _norms(links, scratch.left, row, newest_ms)
        for link in found[source, : found[source, WIDEST]]:
            neighbour, near, _, _ = link_at(links, row, link)
            place = scratch.places[neighbour]
            if place:
                raw[np.uint32(place - 1), NEAR_HOP] += near * slow_left * slow_norm


@inner_kernel
def _choose_hops(links: LinkTable, scratch: _Scratch, newest_ms: int, events: Ints) -> int:
    """Puts the events' strongest neighbours in `hops`, and gives their number. Ties go by the id's hash."""
    strengths, near_and_follows = scratch.strengths, (np.float32(1), np.float32(0), np.float32(1))
    sums, linked = LinkSums(strengths, scratch.linked), 0
    for back, event in enumerate(events):
        if event > 0:
            slow_left, slow_norm, _, _ = _norms(links, scratch.left, event, newest_ms)
            weight = slow_left * slow_norm / np.float32(1 + back)
            linked = add_links(links, event, near_and_follows, weight, sums, linked)

    hops, kept, count, least = scratch.hops, scratch.hop_strengths, 0, np.float32(1e-30)
    for row in scratch.linked[:linked]:
        strength, strengths[np.uint32(row)] = strengths[np.uint32(row)], 0
        if strength >= least:
            place = count
            while place and (strength, id_hash(links, row)) > (kept[place - 1], id_hash(links, hops[place - 1])):
                hops[place], kept[place] = hops[place - 1], kept[place - 1]
                place -= 1
            hops[place], kept[place], count = row, strength, min(count + 1, HOP_ITEMS)
            least = kept[HOP_ITEMS - 1] if count == HOP_ITEMS else least
    return count


@inner_kernel
def _norms(links: LinkTable, left: Floats, row: int, newest_ms: int) -> tuple[np.float32, ...]:
    """What is left of a row's slow counts by now, and one over the root of their total. Then the same for the fast."""
    epoch, one = link_epoch(links, row), np.float32(1)
    kept = left[epoch & (_EPOCHS_KEPT - 1)]
    if kept[0] != epoch:
        kept[0] = epoch
        kept[1], kept[2] = links_left(links, row, newest_ms, NEAR), links_left(links, row, newest_ms, FRESH)
    slow_norm = one / np.sqrt(link_total(links, row, NEAR) * kept[1] + one)
    return kept[1], slow_norm, kept[2], one / np.sqrt(link_total(links, row, FRESH) * kept[2] + one)
