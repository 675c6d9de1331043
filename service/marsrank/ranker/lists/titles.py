"""Finds the items whose titles share words with a title, and tells how alike two titles are."""

import math
from array import array
from collections.abc import Iterator, Mapping

import numpy as np

from marsrank.arrays import Floats, Ints
from marsrank.ranker.catalog.items import REMOVED, ItemTable, with_room
from marsrank.ranker.kernels import inner_kernel, kernel
from marsrank.ranker.spelling import TITLE, words
from marsrank.ranker.word_numbers import WordNumbers

MOST_WORDS = 24
# A word in more titles than this says little, and only the newest of them are read.
MOST_ROWS_A_WORD = 2000
ROWS_AT_ONCE = 2048
COMPARED_WORDS = 12  # the first of each title

# Of some titles: their words' numbers [N, COMPARED_WORDS], padded with 0, the words' weights, whose squares add up to
# 1, and one of 64 bits for each word [N], by which most titles that share none are told at once.
TitleWords = tuple[Ints, Floats, Ints]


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
        known = [word for word in words(title)[:MOST_WORDS] if word in self._numbers]
        parts = [np.frombuffer(self._rows_of[self._numbers[word]][-MOST_ROWS_A_WORD:], np.int32) for word in known]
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

    def words_of(self, rows: Ints, own_titles: Mapping[int, object] | None = None) -> TitleWords:
        """For `compare_titles`. `own_titles`, by place, count instead of the stored ones."""
        if self._next_row < len(self._items.ids):
            for _ in self.build():
                pass
        numbers = self._words.take(rows, axis=0, mode="clip")
        unknown: dict[str, int] = {}
        for place, title in (own_titles or {}).items():
            own = words(title)[:COMPARED_WORDS]
            numbers[place] = _padded([self._numbers.get(one) or unknown.setdefault(one, ~len(unknown)) for one in own])
        return _weighted(numbers, self._counts, self._indexed)

    def _weight(self, word: str) -> float:
        """The square of its inverse document frequency."""
        return math.log(1 + (1 + self._indexed) / (1 + len(self._rows_of[self._numbers.get(word, 0)]))) ** 2

    def _clear(self) -> None:
        self._numbering = WordNumbers()
        self._numbers = self._numbering.by_word
        self._rows_of = [array("i")]  # by number
        self._counts: Ints = np.zeros(1, np.int32)  # by number, the rows that have it in `_words`
        self._words: Ints = np.zeros((1, COMPARED_WORDS), np.int32)  # by row; the last is empty, for rows beyond it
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
        untitled = rows[~has_title & (rows < len(self._words) - 1)]
        self._set_words(untitled, 0)
        self._title_keys[untitled[untitled < len(self._title_keys)]] = 0
        rows, codes = rows[has_title], codes[has_title]
        keys = column.keys[column.key_starts[codes]]
        self._title_keys = with_room(self._title_keys, len(self._items.ids))
        is_new = self._title_keys[rows] != keys
        self._title_keys[rows] = keys
        if not len(rows := rows[is_new]):
            return
        numbers, rows_of = self._numbering.of(column.values(codes[is_new]), MOST_WORDS), self._rows_of
        rows_of += [array("i") for _ in range(len(rows_of), len(self._numbers) + 1)]
        titles, places = np.nonzero(numbers)
        for number, row in zip(numbers[titles, places].tolist(), rows[titles].tolist(), strict=True):
            rows_of[number].append(row)
        self._words, self._counts = (
            with_room(self._words, len(self._items.ids) + 1),
            with_room(self._counts, len(rows_of)),
        )
        self._set_words(rows, numbers[:, :COMPARED_WORDS])
        self._indexed += len(rows)

    def _set_words(self, rows: Ints, numbers: Ints | int) -> None:
        np.subtract.at(self._counts, self._words[rows].ravel(), np.int32(1))
        self._words[rows] = numbers
        np.add.at(self._counts, self._words[rows].ravel(), np.int32(1))


def _padded(numbers: list[int]) -> list[int]:
    return (numbers + [0] * COMPARED_WORDS)[:COMPARED_WORDS]


@inner_kernel
def compare_titles(titles: TitleWords, one: int, other: int) -> tuple[float, int, bool]:
    """Their cosine, the number of words that they share, and whether they share two words in a row."""
    numbers, weights, bits = titles
    cosine, shared, share_phrase, last = 0.0, 0, False, -2
    for place in range(COMPARED_WORDS if bits[one] & bits[other] else 0):
        word, found = numbers[one, place], -2
        if not word:
            break
        for theirs in range(COMPARED_WORDS if bits[other] >> (word & 63) & 1 else 0):
            if numbers[other, theirs] == word:
                cosine += weights[one, place] * weights[other, theirs]
                shared, found = shared + 1, theirs
        share_phrase |= found == last + 1
        last = found
    return cosine, shared, share_phrase


@kernel
def _weighted(numbers: Ints, counts: Ints, titles: int) -> TitleWords:
    weights, bits = np.zeros(numbers.shape, np.float32), np.zeros(len(numbers), np.int64)
    for title in range(len(numbers)):
        size = np.float32(1e-30)
        for place, word in enumerate(numbers[title]):
            if word:
                weights[title, place] = np.log(np.float32(1 + (1 + titles) / (1 + (counts[word] if word > 0 else 0))))
                size += weights[title, place] ** 2
                bits[title] |= 1 << (word & 63)
        for place in range(COMPARED_WORDS):
            weights[title, place] /= np.sqrt(size)
    return numbers, weights, bits
