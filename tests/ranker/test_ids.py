import random

import pytest

from marsrank.ranker.ids import IdIndex, find_rows, hash_ids

PLAIN, AWKWARD = "ab0 ,[]{}:~", 'ab\\"\n\x00\x7fé😀/'


def distinct_ids(chance, letters, count):
    lengths = (0, 1, 2, 7, 8, 9, 16, 17, 256)
    return list(dict.fromkeys("".join(chance.choices(letters, k=chance.choice(lengths))) for _ in range(count)))


@pytest.mark.parametrize("letters", [PLAIN, AWKWARD, "a"])
def test_the_index_agrees_with_a_dict_as_it_grows(letters):
    chance, index = random.Random(0), IdIndex()
    ids = distinct_ids(chance, letters, 6000)
    held = ids[: len(ids) // 2]
    for start in range(0, len(held), 70):
        some = held[max(start - 5, 0) : start + 70]
        assert [held[row - 1] for row in index.add(some * 2)] == some * 2
    asked, row_of = chance.choices(ids, k=9000), {one: row for row, one in enumerate(held, start=1)}
    rows = find_rows(index.slots, hash_ids(asked)).tolist()
    assert [max(row, 0) for row in rows] == [row_of.get(one, 0) for one in asked]
    assert index.find(asked).tolist() == [max(row, 0) for row in rows] and dict(index) == row_of
    assert 0 not in rows
    assert len(set(rows)) == len(set(asked)) == len(set(zip(rows, asked, strict=True)))
