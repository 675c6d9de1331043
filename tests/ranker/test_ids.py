import json
import random

import msgspec
import numpy as np
import pytest

from marsrank.ranker.ids import IdIndex, JsonIds, find_rows, hash_ids, ids_at
from marsrank.ranker.requests.messages import ScoreRequest
from marsrank.ranker.requests.query import decoder_of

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


@pytest.mark.parametrize("indent", [None, 1, "\t"])
def test_ids_that_stay_json_are_the_same_ids(indent):
    ids = list(filter(None, distinct_ids(random.Random(0), PLAIN, 300)))
    unread = decoder_of("rank")(json.dumps({"items": ids}, indent=indent).encode()).items
    assert (type(unread), list(unread), len(unread), unread[-1]) == (JsonIds, ids, len(ids), ids[-1])
    assert unread.hashes.tolist() == hash_ids(ids).tolist()
    for places in [], [len(ids) - 1, 3, 3, 0], range(200):
        assert ids_at(unread, np.array(places, int)) == [ids[place] for place in places]


@pytest.mark.parametrize(
    "last",
    ['"ok"', '"\\u0061"', '"é"', "7", '{"item_id":"a"}', '""', f'"{"x" * 257}"', "null", '["a"]', "[]", '"a",', '"\t"'],
)
def test_a_long_request_means_what_its_schema_says(last):
    def outcome(decode, body):
        try:
            return list(decode(body).items)
        except msgspec.DecodeError as error:
            return str(error)

    many = ",".join(f'"item {number}"' for number in range(100))
    for items in f"[{many},{last}]", f"[{last}]", last:
        body = f'{{"user_id": "u", {" " * 1000} "items": {items}}}'.encode()
        assert outcome(decoder_of("score"), body) == outcome(msgspec.json.Decoder(ScoreRequest).decode, body)
