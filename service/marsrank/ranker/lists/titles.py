"""Finds the items whose titles share words with a title."""

import math
from array import array
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np

from marsrank.arrays import Floats, Ints
from marsrank.ranker.catalog.items import REMOVED, ItemTable, with_room
from marsrank.ranker.spelling import TITLE, words

MOST_WORDS = 24
# A word in more titles than this says little, and only the newest of them are read.
MOST_ROWS_A_WORD = 2000
ROWS_AT_ONCE = 512


class Titles:
    """An inverted index. It is built at warm-up or on first use, and then follows the table."""

    def __init__(self, items: ItemTable) -> None:
        self._items = items
        self._next_row = 0  # rows below it are indexed
        self._clear()
        items.watchers.append(self._changed)

    def close(self) -> None:
        self._items.watchers.remove(self._changed)

    def build(self) -> Iterator[None]:
        size = len(self._items.ids)  # items may keep arriving between the steps
        while self._next_row < size:
            start, self._next_row = self._next_row, min(self._next_row + ROWS_AT_ONCE, len(self._items.ids))
            self._index(np.arange(start, self._next_row))
            yield

    def sharing(self, title: object) -> tuple[Ints, Floats]:
        """Distinct rows that may share words with the title, and float32 scores that favour rare words."""
        for _ in self.build():
            pass
        known = [word for word in words(title)[:MOST_WORDS] if word in self._rows_of]
        parts = [np.frombuffer(self._rows_of[word][-MOST_ROWS_A_WORD:], np.int32) for word in known]
        rows, places = np.unique(np.concatenate([np.zeros(0, np.int32), *parts]), return_inverse=True)
        weights = np.repeat([self._weight(word) for word in known], np.array(list(map(len, parts)), int))
        return rows, np.bincount(places, weights, len(rows)).astype(np.float32)

    def cosines(self, title: object, rows: Ints) -> Floats:
        """Between the title and those of some rows, with each word weighted by its rarity."""
        own = {word: self._weight(word) for word in words(title)[:MOST_WORDS]}
        cosines, own_size = np.zeros(len(rows)), sum(own.values())
        for place, other in enumerate(self._items.column(TITLE, rows)):
            theirs = [] if other is None else words(other)[:MOST_WORDS]
            if shared := sum([own.get(word, 0) for word in theirs]):
                cosines[place] = shared / math.sqrt(own_size * sum(map(self._weight, theirs)))
        return cosines

    def _weight(self, word: str) -> float:
        """The square of its inverse document frequency."""
        return math.log(1 + (1 + self._indexed) / (1 + len(self._rows_of.get(word, ())))) ** 2

    def _clear(self) -> None:
        self._rows_of: dict[str, array[int]] = defaultdict(partial(array, "i"))
        self._title_keys: Ints = np.zeros(1, np.int64)  # by row, of the title that was indexed
        self._indexed = 0

    def _changed(self, rows: Ints) -> None:
        if not self._next_row:
            return
        # A retitled row stays listed under its old words, and `cosines` ignores them. A rebuild bounds that waste.
        if self._indexed > 2 * len(self._items.ids) + ROWS_AT_ONCE:
            self._next_row = 0
            self._clear()
        else:
            self._index(rows)

    def _index(self, rows: Ints) -> None:
        column = self._items.column_or_empty(TITLE)
        codes = column.codes_of(rows)
        has_title = (codes > REMOVED) & (column.key_starts[codes + 1] > column.key_starts[codes])
        rows, codes = rows[has_title], codes[has_title]
        keys = column.keys[column.key_starts[codes]]
        self._title_keys = with_room(self._title_keys, len(self._items.ids))
        is_new = self._title_keys[rows] != keys
        self._title_keys[rows] = keys
        for row, title in zip(rows[is_new].tolist(), column.values(codes[is_new]), strict=True):
            for word in words(title)[:MOST_WORDS]:
                self._rows_of[word].append(row)
        self._indexed += int(is_new.sum())
