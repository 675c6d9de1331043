"""Answers that make sense under the defaults, whatever has just arrived."""

import numpy as np
import pytest

from marsrank.evaluation.replay import Replay
from marsrank.events import DAY_MS
from marsrank.ranker.catalog.activity import Activity
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.requests.history import History
from marsrank.versions.loading import load_ranker
from marsrank_train.generated.shop import GeneratedLog
from tests.shops import DAY, END, generate
from tests.training.fitting import fit, scores

ITEMS = [f"i{number}" for number in range(240)]
KINDS = ("garden", "kitchen", "office", "sport", "music", "travel", "baby", "pet", "car", "beauty", "tool", "game")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A long tail, in which a fifth of the events are of items that nobody had before. Only titles tell the kinds."""
    plain, folder = generate(users=1500, days=120), tmp_path_factory.mktemp("sense")
    events = [row | {"item_id": f"once {n}"} if n % 5 == 0 else row for n, row in enumerate(plain.events)]
    items = [{"item_id": item, "title": f"{KINDS[n % 12]} thing no. {n % 7}"} for n, item in enumerate(ITEMS)]
    run = fit(GeneratedLog(events, items), final=True, folder=folder, epochs=4, features={"item": {"title": "text"}})
    return folder, run.dataset.timeline


@pytest.fixture
def ranker(trained):
    replay = Replay(trained[1], Catalog())
    replay.advance()
    return load_ranker(trained[0], replay.catalog)


def post(ranker, events):
    ranker.catalog.count(Activity.of_users([(History.of([]), events)]))


def ranks(ranker, past=(), at=END + 60):
    return (-scores(ranker, ITEMS, past, at)).argsort().argsort()


@pytest.mark.parametrize("past", [[], ["i1"], ["unheard of", "unheard of too"]])
def test_an_id_that_nobody_has_heard_of_is_at_the_bottom(ranker, past):
    served = scores(ranker, ["nobody's", *ITEMS], past)
    assert served[0] < served[1:].min()


def test_a_new_item_with_only_a_title_ranks_near_its_like(ranker):
    new = [f"new {kind}" for kind in KINDS]
    ranker.catalog.add(new)
    ranker.catalog.items.merge(new, [{"title": f"{kind} novelty"} for kind in KINDS])
    for kind in range(12):
        served = scores(ranker, new + ITEMS, [f"i{kind}", f"i{kind + 12}"])
        assert served[:12].argmax() == kind
        alike = served[12:][kind::12]
        assert np.median(served[12:]) < served[kind] < 2 * alike.max()


def test_one_user_cannot_put_an_item_first(ranker):
    worst, best = ITEMS[ranks(ranker).argmax()], ITEMS[ranks(ranker).argmin()]
    post(ranker, [(END * 1000 + n, best if n % 10 == 0 else worst, "") for n in range(1000)])
    for past in ([], [best], ["i3", "i4"]):
        assert ranks(ranker, past)[ITEMS.index(worst)] >= 10


@pytest.mark.parametrize("past", [[], ["i1"]])
def test_an_old_logs_shelf_stays_until_real_traffic_outweighs_it(ranker, past):
    today = END + 5000 * DAY
    before = ranks(ranker, past, today)
    rare = ITEMS[before.argmax()]
    post(ranker, [(today * 1000 - 1, rare, "")])
    after = ranks(ranker, past, today)
    assert after[ITEMS.index(rare)] > 50
    assert np.count_nonzero((before < 10) & (after < 10)) >= 8
    for user in range(3000):
        post(ranker, [(today * 1000 - 1 - user, rare, "")])
    assert ranks(ranker, [], today)[ITEMS.index(rare)] == 0


def test_scores_move_smoothly_while_an_empty_store_fills(trained):
    ranker, random = load_ranker(trained[0]), np.random.default_rng(0)
    events, item_ids = trained[1].events, trained[1].item_ids
    earlier, largest = scores(ranker, ITEMS), 0.0
    for step in range(len(events) * 3 // 2):
        post(ranker, [((END - 300 * DAY) * 1000 + step, item_ids[random.choice(events.item)], "")])
        later = scores(ranker, ITEMS)
        earlier, largest = later, max(largest, np.median(np.abs(np.log(later / earlier))))
    assert largest < 0.01


def test_the_trend_moves_again_after_a_clock_that_was_ahead(ranker):
    rare = ITEMS[ranks(ranker).argmax()]
    post(ranker, [(END * 1000 + 30 * DAY_MS, "i0", "")])
    ranker.catalog.rewind(END * 1000)
    for user in range(1000):
        post(ranker, [(END * 1000 + user, rare, "")])
    assert ranks(ranker)[ITEMS.index(rare)] < 10
