"""How varied lists are."""

from itertools import combinations, pairwise

import numpy as np

from marsrank.arrays import Floats, Ints
from marsrank.ranker.catalog.items import ItemTable
from marsrank.ranker.spelling import CATEGORY, TITLE, value_parts, value_text, words


def variety_of(items: ItemTable, lists: Ints) -> Floats:
    """For each list of catalogue rows, the share of its pairs of items that have no category and no phrase in common.

    A category that the whole catalogue shares does not count. Items with neither are left out, and a list with no pair
    gets NaN.
    """
    rows = np.unique(lists[lists > 0])
    traits = dict(
        zip(rows.tolist(), map(_traits, items.column(CATEGORY, rows), items.column(TITLE, rows)), strict=True)
    )
    # The whole catalogue is read only if the listed items leave it possible.
    if _shared_categories(items, rows):
        roots = _shared_categories(items, np.arange(1, len(items.ids)))
        traits = {row: own - roots for row, own in traits.items()}
    shares = np.full(len(lists), np.nan)
    for place, own in enumerate(lists.tolist()):
        if unlike := [one.isdisjoint(other) for one, other in combinations(filter(None, map(traits.get, own)), 2)]:
            shares[place] = sum(unlike) / len(unlike)
    return shares


def _shared_categories(items: ItemTable, rows: Ints) -> set[str]:
    texts = {value_text(category) for category in items.column(CATEGORY, rows) if category}
    return set.intersection(*(set(value_parts(CATEGORY, text)) for text in texts)) if texts else set()


def _traits(category: object, title: object) -> set[object]:
    """A title's phrases are its pairs of adjacent words, or its only word."""
    said = [] if title is None else words(title)
    phrases = [tuple(said)] if len(said) == 1 else pairwise(said)
    return {*phrases, *(() if category is None else value_parts(CATEGORY, category))}
