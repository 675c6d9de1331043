import numpy as np
import pytest

from marsrank.ranker.lists.candidates import Candidates
from marsrank.ranker.lists.ordering import best_places, nth_highest
from marsrank.ranker.model.neighbours import CompactVectors
from tests.ranker.shelf import Shelf

SIZES = [(1, 1), (40, 10), (300, 300), (3000, 10), (3000, 700)]


def any_scores(random, size):
    """Of both signs and any magnitude; with many ties; and all tied."""
    wide = random.normal(size=size) * 10.0 ** random.integers(-30, 30, size)
    return [scores.astype(np.float32) for scores in (wide, random.integers(-3, 4, size), np.zeros(size))]


@pytest.mark.parametrize(("size", "count"), SIZES)
def test_the_best_places_are_those_of_a_stable_sort(size, count):
    random = np.random.default_rng(size)
    for scores in any_scores(random, size):
        for distinct in 3, 10 * size:
            rows, first = random.integers(-1, distinct, size, dtype=np.int32), {}
            for place in np.argsort(-scores, kind="stable").tolist():
                first.setdefault(rows[place], place)
            assert best_places(rows, scores, count).tolist() == [place for row, place in first.items() if row][:count]
        assert nth_highest(scores, count) == np.sort(scores)[-count]
        assert nth_highest(scores, size + 1) == scores.min()


@pytest.mark.parametrize(("size", "count"), SIZES)
@pytest.mark.parametrize("passing", [1, 0.02])
def test_the_best_rows_that_may_be_taken_are_taken_and_ties_go_by_hash(size, count, passing):
    random, catalog = np.random.default_rng(size), Shelf({f"i{n}": {} for n in range(size)}).catalog
    candidates, rows = Candidates(catalog, None), random.permutation(size + 1).astype(np.int32)
    mask, excluded = random.random(size + 1) < passing, rows[1::3].copy()
    for scores in any_scores(random, size + 1):
        candidates.start(excluded)
        candidates.take_best(rows, scores, count, mask)
        ordered = rows[np.lexsort((catalog.links.hashes[rows], scores))[::-1]]
        assert candidates.rows.tolist() == [row for row in ordered if row and mask[row] and row not in excluded][:count]


@pytest.mark.parametrize("width", [1, 64, 500])
def test_compact_vectors_give_nearly_the_products_even_of_a_vector_with_itself(width):
    vectors = np.random.default_rng(0).normal(size=(5000, width)).astype(np.float32)
    vectors[0], vectors[1], compact = 0, 3, CompactVectors(width)
    for rows in np.split(np.arange(5000), 5):
        compact.update(vectors, rows)
    for interest in vectors[1], vectors[2] * 1e-20:
        found, exact = compact.matches(interest, 4500), vectors[:4500] @ interest.astype(np.float64)
        assert np.corrcoef(found, exact)[0, 1] > 0.995 and found.argmax() == exact.argmax()
