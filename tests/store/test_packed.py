import numpy as np
import pytest

from marsrank.ranker.ids import hash_ids
from marsrank.store.packed import hash_packed_ids, pack_ids, packed_ids_at


@pytest.mark.parametrize("odd", ["plain", "ÿ é 日本", "a,b]", '","', "back\\", "line\n", "\0", "\x7f", "\u2028"])
def test_packed_ids_have_the_hashes_and_the_texts_of_the_ids(odd):
    ids = ["first", odd, "longer than eight bytes", odd]
    packed = pack_ids(ids)
    assert hash_packed_ids(packed).tolist() == hash_ids(ids).tolist()
    assert packed_ids_at(packed, np.array([3, 0, 2])) == [odd, ids[0], ids[2]]
    assert not len(hash_packed_ids(b""))
