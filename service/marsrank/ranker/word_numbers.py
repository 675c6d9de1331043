"""Numbers the words of many texts. They are those of `spelling.words`, but only a new one becomes a Python text."""

from collections.abc import Iterable

import numpy as np

from marsrank.arrays import Ints
from marsrank.ranker.ids import SEED, IdIndex, mix
from marsrank.ranker.kernels import kernel
from marsrank.ranker.spelling import value_text, words_in_a_pair

_UNSEEN, _GAP, _LETTER = range(3)
_KINDS = np.zeros(0x110000, np.uint8)  # by code point, once it has been seen: `words_in_a_pair`, plus 1


class WordNumbers:
    def __init__(self) -> None:
        self.by_word: dict[str, int] = {}  # from 1
        self._index = IdIndex()  # of this file's hashes

    def of(self, values: Iterable[object], most: int) -> Ints:
        """int32 [values, most]: each one's first distinct words, padded with 0."""
        texts = [value_text(value).casefold() for value in values]
        text, ends = "".join(texts), np.cumsum(list(map(len, texts)), dtype=np.int64)
        codes = np.frombuffer(text.encode("utf-32-le"), np.uint32)
        for code in np.unique(codes[_KINDS[codes] == _UNSEEN]).tolist():
            _KINDS[code] = words_in_a_pair(chr(code)) + 1
        hashes, spans = np.zeros((len(texts), most), np.int64), np.empty((len(texts) * most, 2), np.int64)
        _split(codes, _KINDS, ends, SEED, hashes, spans)
        numbers, found, known = np.zeros(hashes.shape, np.int32), hashes != 0, len(self._index.ids)
        numbers[found] = self._index.add_hashed(
            hashes[found], lambda new: [text[start:stop] for start, stop in spans[new].tolist()]
        )
        self.by_word.update({word: number for number, word in enumerate(self._index.ids[known:], known)})
        return numbers


@kernel
def _split(codes: Ints, kinds: Ints, ends: Ints, seed: int, hashes: Ints, spans: Ints) -> None:
    """Writes each text's row of `hashes`, and for each of those in turn where its word starts and stops."""
    at = found = 0
    for text, end in enumerate(ends):
        count = 0
        while at < end and count < hashes.shape[1]:
            start, kind, state = at, kinds[codes[at]], mix(np.uint64(seed) ^ np.uint64(codes[at]))
            at += 1
            while kind == _LETTER and at < end and kinds[codes[at]] == _LETTER:
                state = mix(state ^ np.uint64(codes[at]))
                at += 1
            key, is_new = np.int64(state) or 1, kind != _GAP
            for place in range(count):
                is_new &= hashes[text, place] != key
            if is_new:
                hashes[text, count], spans[found, 0], spans[found, 1] = key, start, at
                count, found = count + 1, found + 1
        at = end
