"""Lists learn from what is reported: fatigue, exploration, rejections and the lasting memory."""

import csv
import random
import time

import pytest

from loadtest.simulated_users import Market, visit
from marsrank import Client, Ranker
from marsrank.journal.format import ScoredRecord, read_journal
from tests.consumer.mock_kafka import MockKafka, RunningConsumer
from tests.redis_servers import wait_until
from tests.running import RunningService, marsrank
from tests.shops import DAY, event

PLAIN = {"fatigue": False, "explore": 0}


def ids(answer):
    return [one.item_id for one in answer.ranked]


@pytest.fixture
def shop_of_own(own, tmp_path):
    with RunningService(**own, journal=tmp_path / "journal") as service, Client(service.url) as client:
        client.service, client.settings = service, own
        yield client


def test_what_is_passed_over_sinks_for_that_user_and_comes_back(shop_of_own):
    client, now = shop_of_own, int(time.time())
    first = client.recommend("u1", at=now)
    scores, others = client.score("u1", ids(first), at=now + 1).scores, client.recommend("u2", at=now + 1)
    plain = client.recommend("u1", at=now + 1)
    assert len(first.request_id) == 24
    client.report("u1", first)
    assert len(set(ids(client.recommend("u1", at=now + 1))) - set(ids(first))) >= 3
    assert client.recommend("u1", at=now + 1, **PLAIN).ranked == plain.ranked
    assert client.recommend("u2", at=now + 1).ranked == others.ranked
    assert client.score("u1", ids(first), at=now + 1).scores == scores
    assert ids(client.rank("u1", ids(plain), at=now + 1)) == ids(plain)
    assert client.rank("u1", ids(first)[:1], at=now + 1, fatigue=True).ranked[0].score < scores[0] / 2
    later = {"at": now + 200 * DAY}
    assert set(ids(client.recommend("u1", **later))) == set(ids(client.recommend("u1", **later, **PLAIN)))


def test_a_click_wins_over_its_showing_in_any_order_and_is_counted_once(shop_of_own):
    client = shop_of_own
    answer = client.recommend("clicker")
    for clicked in [], ids(answer)[:1], []:
        client.report("clicker", answer, clicked)
    rested = client.rank("clicker", ids(answer)[:2], fatigue=True)
    plain = {one.item_id: one.score for one in client.rank("clicker", ids(answer)[:2]).ranked}
    assert {one.item_id for one in rested.ranked if one.score == plain[one.item_id]} == set(ids(answer)[:1])
    assert client.service.metric("marsrank_clicks_total", explored="false") == 1


def launch(client, count, **features):
    new = [f"new{number}" for number in range(count)]
    client.set_items([{"item_id": item, "category": "books", "features": features} for item in new])
    return new


def test_new_items_are_tried_within_the_share_and_the_rules_until_they_are_judged(shop_of_own, tmp_path):
    client, chance, now = shop_of_own, random.Random(0), int(time.time()) - 2000
    new = launch(client, 12, price=5)
    client.set_items([{"item_id": "new0", "available": False}, {"item_id": "new1", "features": {"price": 5000}}])
    assert not any(one.explored for user in range(50) for one in client.recommend(f"u{user}").ranked)
    explored = []
    for number in range(900):
        user = f"visitor{number}"
        answer = client.recommend(user, at=now + number, explore=0.2, filter={"price": {"lt": 1000}})
        explored.append([one.item_id for one in answer.ranked if one.explored])
        rates = [0.5 if item == "new2" else 0 if item in new else 0.1 for item in ids(answer)]
        clicked = [item for item, rate in zip(ids(answer), rates, strict=True) if chance.random() < rate]
        client.report(user, answer, clicked)
    assert {item for own in explored for item in own} <= set(new[2:]) and max(map(len, explored)) <= 2
    assert any("new2" in own for own in explored) and not any(explored[-200:]) and ids(answer)[0] == "new2"
    service = client.service
    assert service.metric("marsrank_listed_items_total", explored="true") == sum(map(len, explored))
    assert service.metric("marsrank_clicks_total", explored="true") >= 8

    def journalled():
        records = [one for one in read_journal(tmp_path / "journal") if isinstance(one, ScoredRecord)]
        return [[one.items[place] for place in one.explored] for one in records[50:]]

    wait_until(lambda: journalled() == explored, "the journal")


def test_rank_and_similar_explore_when_they_are_asked_to(shop_of_own):
    client = shop_of_own
    client.report("u1", client.recommend("u1"))
    new, book = (
        launch(client, 3),
        next(one for one in ids(client.recommend("u2", 200)) if client.get_item(one).category == "books"),
    )
    for ask in (
        lambda user, **rules: client.similar([book], user, 4, **rules),
        lambda user, **rules: client.rank(user, [*new, *(f"i{number}" for number in range(200))], 4, **rules),
    ):
        assert not any(one.explored for number in range(40) for one in ask(f"u{number}").ranked)
        found = [
            [one.item_id for one in ask(f"u{number}", explore=0.25).ranked if one.explored] for number in range(80)
        ]
        assert max(map(len, found)) == 1 and {item for own in found for item in own} <= set(new)


@pytest.mark.parametrize("rejection", [{"label": -1}, {"action": "Not_Interested"}, {"action": "refund", "label": 0}])
def test_a_rejection_lifts_nothing_and_keeps_the_item_out_until_it_is_chosen(shop_of_own, rejection):
    client, at = shop_of_own, {"at": time.time(), "exclude_seen": False}
    best, last = ids(client.recommend("u1", 240, **at))[::239]
    beside, for_others = ids(client.similar([best], **at))[0], client.recommend("u2", 240, **at).ranked
    length = client.get_user("u1").history_length
    client.add_events([event(f"other{number}", last, 5, **rejection) for number in range(60)])
    client.add_events([event("u1", item, 5, **rejection) for item in (best, beside)])
    assert client.recommend("u2", 240, **at).ranked == for_others and client.get_user("u1").history_length == length
    assert not {best, beside} & {*ids(client.recommend("u1", 240, **at)), *ids(client.similar([best], "u1", **at))}
    assert ids(client.rank("u1", [best])) == [best]
    inline = [event(None, best, 5, **rejection)]
    assert best not in ids(client.recommend(None, 240, history=inline))
    client.merge_user("member", "u1")
    assert best not in ids(client.recommend("member", 240, **at))
    client.add_events([event("member", best, 2, action="refund", label=1)])
    assert best in ids(client.recommend("member", 240, **at))


def test_a_rejection_mends_an_event_that_was_stored_as_interest(own):
    returned = event("u", "i7", action="return")
    with RunningService(**own, negative_actions="") as service:
        service.post_events([returned])
        assert service.get("/v1/users/u")["history_length"] == 1
    with RunningService(**own) as service:
        service.post_events([returned])
        assert service.get("/v1/users/u")["history_length"] == 0


def test_ten_thousand_items_are_remembered_with_their_actions_through_a_merge_until_a_deletion(shop_of_own):
    client = shop_of_own
    everything = set(ids(client.recommend("heavy", 240)))
    client.add_events([event("heavy", "i1", 20_002, action="Buy"), event("heavy", "i2", 20_001, action="view")])
    for start in 0, 5000:
        views = [event("heavy", f"x{number}", 20_000 - number, action="view") for number in range(start, start + 4999)]
        client.add_events(views, probe=True)
    client.merge_user("account", "heavy")
    assert everything - set(ids(client.recommend("account", 240, exclude_seen=True))) == {"i1", "i2"}
    answer = client.recommend("account", 240, exclude_seen=["BUY", "purchase"])
    assert everything - set(ids(answer)) == {"i1"}
    assert len(answer.warnings) == 1 and "no event has had the action 'purchase'" in answer.warnings[0]
    assert client.recommend("u1", exclude_seen=["buy"]).warnings is None
    client.delete_user("account")
    assert set(ids(client.recommend("account", 240, exclude_seen=True))) == everything


def test_an_id_that_was_only_shown_is_not_recommended_and_all_of_it_outlasts_a_restart(shop, own):
    def lists(service):
        found = [service.recommend(user, top_k=1000, at=at, explore=0)["ranked"] for user in ("u1", "u2")]
        return [{one["item_id"]: one["score"] for one in ranked} for ranked in found]

    at = time.time()
    with RunningService(**own, workers=2) as service:
        before = lists(service)
        shown = [event("u1", item, label=0, position=place) for place, item in enumerate(["i1", "typo", "later"])]
        service.post_events([*shown, event("u2", "i2", label=-1)])
        service.post_events([event("u3", "later")])
        time.sleep(2)
        for _ in range(6):
            service.reconnect()
            first, second = after = lists(service)
            assert "typo" not in first and "later" in first and "i2" not in second
            assert first["i1"] < before[0]["i1"] / 2
        assert service.request("POST", "/v1/rank", {"user_id": "u2", "items": ["typo"]})["ranked"]
    (own["models"].parent / "deletions.csv").write_text(f"user_hash,deleted_until_ms\n{'0' * 32},1\n")
    marsrank("apply-deletions", own["models"].parent / "deletions.csv", store=own["store"])  # writes a snapshot
    with RunningService(**own) as service:
        assert lists(service) == [pytest.approx(one, rel=1e-4) for one in after]


def test_kafka_takes_reports_and_rejections(shop_of_own):
    client = shop_of_own
    passed, rejected = ids(client.recommend("u1", exclude_seen=False))[:2]
    with MockKafka() as kafka, RunningConsumer(kafka, store=client.settings["store"]):
        kafka.send([event("u1", passed, 1, label=0, position=0), event("u1", rejected, 1, action="hide")])
        kafka.wait_for_commits()
    after = ids(client.recommend("u1", 240, exclude_seen=False))
    assert rejected not in after and after.index(passed) > 0


def test_the_library_answers_as_a_service_that_imported_the_same_reports(shop, tmp_path):
    chance, now = random.Random(0), int(time.time())
    rows = [{name: row[name] for name in ("user_id", "item_id", "timestamp")} for row in shop.log.events]
    for number in range(200):
        shown = chance.sample([f"i{item}" for item in range(40)] + ["only shown", "new"], 5)
        labels = [int(chance.random() < 0.2 and item != "only shown") for item in shown]
        rows += [
            event(f"u{number % 20}", item, 9000 - number, label=label, position=place)
            for place, (item, label) in enumerate(zip(shown, labels, strict=True))
        ]
    rows += [event("u1", f"i{item}", 1, action="dislike") for item in (*range(0, 240, 2), "only disliked")]
    rows += [event("u2", f"i{item % 230}", 20_000 - item) for item in range(500)]
    with (tmp_path / "log.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, ["user_id", "item_id", "timestamp", "action", "label", "position"])
        writer.writeheader()
        writer.writerows(rows)
    store = f"sqlite:///{tmp_path}/store.db"
    assert "121 rejections" in marsrank("import", tmp_path / "log.csv", "--items", shop.items, store=store)
    ranker = Ranker.load(shop.models, tmp_path / "log.csv", shop.items)
    with RunningService(models=shop.models, store=store) as service, Client(service.url) as client:
        for user in "u1", "u2", "u3":
            for rules in {"explore": 0}, {"explore": 0, "exclude_seen": True}:
                ours, served = (one.recommend(user, 300, at=now, **rules) for one in (ranker, client))
                expected = pytest.approx({one.item_id: one.score for one in served.ranked}, rel=0.02)
                assert {one.item_id: one.score for one in ours.ranked} == expected
                assert not {"only shown", "ionly disliked"} & set(ids(ours))
        assert len(client.recommend("u1", 300, exclude_seen=False).ranked) == 121
        assert len(client.recommend("u2", 300, exclude_seen=True).ranked) <= 11
    assert ranker.recommend("u3", at=now).ranked != ranker.recommend("u3", at=now, **PLAIN).ranked


def test_a_mailing_with_a_store_knows_what_was_hidden_rejected_shown_and_deleted(shop, shop_of_own, tmp_path):
    client, at = shop_of_own, int(time.time()) + 5
    hidden, rejected, passed = ids(client.recommend("u1", at=at))[:3]
    client.set_items([{"item_id": hidden, "available": False}])
    client.add_events([event("u1", rejected, 0, label=-1), event("u1", passed, 0, label=0, position=0)])
    launch(client, 5)
    client.delete_user("u2")
    options = "--items", shop.items, "--models", shop.models, "--at", at, "--out", tmp_path / "lists.csv"
    marsrank("recommend", shop.events, *options, "--store", client.settings["store"])
    with (tmp_path / "lists.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert not any(row["user_id"] == "u2" or row["item_id"] == hidden for row in rows)
    assert any(row["item_id"].startswith("new") for row in rows)
    mailed = [row["item_id"] for row in rows if row["user_id"] == "u1" and not row["item_id"].startswith("new")]
    assert mailed == ids(client.recommend("u1", len(mailed), at=at, explore=0))
    assert rejected not in mailed and mailed[0] != passed


def test_simulated_users_of_a_generated_shop_click_more_with_fatigue_and_again_with_exploration(shop, own, tmp_path):
    chance, now, clicks = random.Random(0), int(time.time()), []
    popular = [row["item_id"] for row in shop.log.events[-3000:]]
    wants = {
        f"v{user}": {*chance.sample(popular, 12), *(f"new{item}" for item in range(3) if chance.random() < 0.6)}
        for user in range(120)
    }
    market = Market(wants, [(now - DAY, {"item_id": f"new{item}"}) for item in range(20)], now - DAY, now)
    for name, rules in enumerate((PLAIN, {"explore": 0}, {})):
        store = f"sqlite:///{tmp_path}/{name}.db"
        marsrank("import", shop.events, "--items", shop.items, store=store)
        with RunningService(models=shop.models, store=store) as service, Client(service.url) as client:
            clicks.append(visit(client, market, 8, **rules)["clicks"])
    assert clicks[1] > 1.15 * clicks[0] and clicks[2] > 1.1 * clicks[1], clicks
