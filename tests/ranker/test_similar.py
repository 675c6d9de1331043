import numpy as np

from marsrank.events import DAY_MS
from tests.ranker.shelf import Shelf

RECORDS = {
    "teapot": {"title": "Blue china teapot", "category": "kitchen"},
    "cup": {"title": "Blue china cup", "category": "kitchen"},
    "pan": {"title": "Iron frying pan", "category": "kitchen"},
    "rug": {"title": "Blue wool rug", "category": "floors"},
    "hit": {"title": "Paper bag", "category": "bags"},
    "spade": {"title": "Garden spade", "category": "garden"},
}


def shop(**options):
    shelf = Shelf(RECORDS, **options)
    shelf.buy(*[["teapot", "cup"]] * 30, *[["teapot", "pan"]] * 10, *[["spade", "rug"]] * 20, *[["hit"]] * 99)
    return shelf


def test_items_that_share_baskets_come_first_and_never_the_items_themselves():
    assert shop().similar("teapot", top_k=2) == ["cup", "pan"]
    assert set(shop().similar("teapot", "spade", "teapot", top_k=2)) == {"cup", "rug"}
    assert sorted(shop().similar("teapot", "cup")) == ["hit", "pan", "rug", "spade"]


def test_recent_baskets_outweigh_old_ones():
    shelf = shop()
    shelf.buy(*[["teapot", "pan"]] * 8, later_ms=300 * DAY_MS)
    assert shelf.similar("teapot", top_k=2) == ["pan", "cup"]


def test_an_item_with_no_events_goes_by_its_title_and_category():
    shelf = shop()
    shelf.post({"new": {"title": "BLUE CHINA TEAPOT, large", "category": "kitchen"}, "bare": {"category": "garden"}})
    assert shelf.similar("new", top_k=5) == ["teapot", "cup", "pan", "rug", "hit"]
    assert shelf.similar("bare", top_k=2) == ["spade", "hit"]
    assert shelf.similar("unheard of", top_k=1) == ["hit"]
    assert shelf.similar("unheard of", top_k=1, features=[{"title": "wool"}]) == ["rug"]
    assert shelf.similar("unheard of", top_k=1, features=[{"category": "floors"}]) == ["rug"]


def test_titles_are_followed():
    shelf = shop()
    shelf.post({"new": {"title": "wool"}})
    assert shelf.similar("new", top_k=1) == ["rug"]
    shelf.post({"rug": {"title": "Silk rug"}, "pan": {"title": "Steel wool"}})
    assert shelf.similar("new", top_k=2) == ["pan", "hit"]


def test_a_user_tilts_the_list_to_their_own_items():
    shelf = Shelf(RECORDS, repeats=True)
    shelf.buy(*[["teapot", "cup"]] * 12, *[["teapot", "pan"]] * 11)
    assert shelf.similar("teapot", top_k=2) == ["cup", "pan"]
    assert shelf.similar("teapot", top_k=2, past=["pan"]) == ["pan", "cup"]


def test_a_products_own_companion_comes_before_what_is_in_most_baskets():
    random, shelf = np.random.default_rng(0), Shelf({})
    baskets = [[f"kettle{n % 12}", f"filter{n % 12}"] for n in range(240)] + [[] for _ in range(1500)]
    for basket in baskets:
        basket += [f"other{random.integers(50)}"] + ["carrier"] * (random.random() < 0.75)
    shelf.buy(*random.permutation(np.array(baskets, object)))
    assert [shelf.similar(f"kettle{n}", top_k=1) for n in range(12)] == [[f"filter{n}"] for n in range(12)]
    assert not any("carrier" in shelf.similar(f"kettle{n}", top_k=3) for n in range(12))
