"""A ranker inside other programs: forked, pickled, and beside libraries that were imported first."""

import subprocess
import sys

import pytest

FORKING = """
import multiprocessing, sys, threading
import marsrank

ranker, ended = marsrank.Ranker.load(sys.argv[1], sys.argv[2]), threading.Event()

def listed(user):
    return ranker.recommend(user, at=2e9).ranked

def keep_ranking():
    while not ended.is_set():
        ranker.score("u1", ["i1"] * 20_000)

expected = listed("u2")
threading.Thread(target=keep_ranking).start()
try:
    for _ in range(10):
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.apply_async(listed, ["u2"]).get(30) == expected
finally:
    ended.set()
"""

PICKLING = """
import multiprocessing, shutil, sys
from functools import partial
import marsrank

ranker, users = marsrank.Ranker.load(*sys.argv[1:]), [f"u{number}" for number in range(20)]
asks = [partial(ranker.recommend, at=2e9, shelf=shelf, fields=["category"]) for shelf in (None, "home")]
expected = [[ask(user) for user in users] for ask in asks]
assert {answer.model_version for answer in expected[1]} == {"v1", "v2"}
shutil.rmtree(sys.argv[1])
with multiprocessing.get_context("spawn").Pool(1) as pool:
    for ask, answers in zip(asks, expected):
        assert [one.ranked for one in pool.map(ask, users)] == [one.ranked for one in answers]
    assert len(set(pool.map(id, [ranker] * 3, chunksize=1))) == 1
"""


def run(program, *arguments):
    subprocess.run([sys.executable, "-c", program, *arguments], check=True, timeout=300)


def test_a_process_that_is_forked_while_a_thread_ranks_can_rank(shop):
    run(FORKING, shop.models, shop.events)


def test_a_pickled_ranker_needs_no_folder_and_gives_the_same_lists(shop, own):
    arms = 'old = { share = 0.5 }\nnew = { share = 0.5, ranker = "v2" }'
    (own["models"] / "shelves.toml").write_text(f"[home.arms]\n{arms}")
    run(PICKLING, own["models"], shop.events, shop.items)


@pytest.mark.parametrize("imports", ["usearch.index, marsrank", "marsrank, usearch", "usearch, pandas, marsrank"])
def test_usearch_may_be_imported_first(shop, imports):
    run(f"import sys, {imports}; assert marsrank.Ranker.load(sys.argv[1]).recommend('u1').ranked", shop.models)
