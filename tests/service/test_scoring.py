import math
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from marsrank.journal.format import read_journal
from tests.redis_servers import RedisServer, wait_until
from tests.running import RunningService, marsrank
from tests.shops import DAY, event

ITEMS = [f"i{number}" for number in range(240)]


def test_the_answer_has_the_documented_fields_and_the_time_of_arrival(service):
    before = time.time()
    answer = service.score("u1")
    assert before - 0.001 <= answer.pop("t_now") <= time.time()
    assert answer.pop("request_id") != service.score("u1")["request_id"]
    assert len(answer.pop("scores")) == 3
    assert answer == {
        "model_version": "v1",
        "route": "sparse",
        "history_length": 8,
        "unknown_items": [],
        "degraded": False,
    }


def test_the_route_follows_the_history_as_it_grows(service):
    routes = [service.score("grower")["route"]]
    for number in range(20):
        service.post_events([event("grower", f"i{number}")])
        routes.append(service.score("grower")["route"])
    assert routes == ["cold", *["sparse"] * 19, "dense"]


@pytest.mark.parametrize("user", ["u0", "u1", "nobody"])
def test_a_score_does_not_depend_on_the_other_candidates(service, user):
    at = time.time()
    many = service.score(user, ITEMS * 6, at=at)["scores"]
    assert many == pytest.approx(many[:240] * 6, abs=1e-6)
    assert service.score(user, ["i7"], at=at)["scores"] == pytest.approx([many[7]], abs=1e-6)


def test_rank_is_score_in_order(service):
    request = {"user_id": "u1", "items": ITEMS, "at": time.time()}
    scores = dict(zip(ITEMS, service.request("POST", "/v1/score", request)["scores"], strict=True))
    best = sorted(scores, key=scores.get, reverse=True)[:5]
    ranked = service.request("POST", "/v1/rank", request | {"top_k": 5})["ranked"]
    assert ranked == [{"item_id": item, "score": scores[item]} for item in best]


@pytest.mark.parametrize("user", ["u0", "u1", "nobody"])
def test_a_recommended_item_has_the_score_that_score_gives_it(service, user):
    at = time.time()
    answer = service.request("POST", "/v1/recommend", {"user_id": user, "at": at, "explain": True})
    items, scores = zip(*((one["item_id"], one["score"]) for one in answer["ranked"]), strict=True)
    scored = service.score(user, items, at=at, explain=True)
    assert len(items) == 10
    assert scores == pytest.approx(scored["scores"], rel=1e-4)
    assert answer["explanation"]["top_candidates"] == list(items[:5])
    for ours, theirs in zip(answer["explanation"]["events"], scored["explanation"]["events"], strict=True):
        assert ours["effect"] == (theirs["effect"] and pytest.approx(theirs["effect"], abs=1e-5))


def test_similar_items_are_explained_by_the_basket(service):
    why = service.request("POST", "/v1/similar", {"items": ["i1", "i2"], "explain": True})["explanation"]
    assert [one["item_id"] for one in why["basket"]] == ["i1", "i2"]
    alone = service.request("POST", "/v1/similar", {"items": ["i2"], "top_k": 240})["ranked"]
    scores = {one["item_id"]: one["score"] for one in alone}
    assert why["basket"][1]["alone"] == pytest.approx([scores[item] for item in why["top_candidates"]], rel=1e-4)


@pytest.mark.parametrize("kind", ["rank", "recommend", "similar"])
def test_a_list_that_its_rules_leave_empty_can_be_explained(service, kind):
    request = {"user_id": "u1", "filter": {"category": "no such category"}, "explain": True}
    answer = service.request("POST", f"/v1/{kind}", request | ({} if kind == "recommend" else {"items": ["i1"]}))
    assert answer["ranked"] == answer["explanation"]["top_candidates"] == []


def test_lists_enter_the_journal_and_the_shadow(own, tmp_path):
    marsrank("models", "shadow", "v2", **own)
    asked = {"rank": {"items": ITEMS[:30], "top_k": 3}, "recommend": {}, "similar": {"items": ["i1"]}}
    with RunningService(**own, journal=tmp_path / "journal") as service:
        answers = {kind: service.request("POST", f"/v1/{kind}", {"user_id": "u1"} | asked[kind]) for kind in asked}
        wait_until(lambda: service.metric("marsrank_shadow_scored_total") == 3, "the shadow")
    records = {(record.kind, record.version): record for record in read_journal(tmp_path / "journal")}
    for kind, answer in answers.items():
        served, shadowed = records[kind, "v1"], records[kind, "v2"]
        assert served.request_id == shadowed.request_id == answer["request_id"]
        assert (served.is_shadow, shadowed.is_shadow) == (False, True)
        assert served.items == (ITEMS[:30] if kind == "rank" else [one["item_id"] for one in answer["ranked"]])
    assert records["similar", "v1"].anchors == ["i1"]


def test_everybody_gets_the_fallbacks_list_while_the_store_is_down(shop):
    def listed(user):
        answer = service.request("POST", "/v1/recommend", {"user_id": user, "filter": {"category": "books"}})
        return answer["route"], answer["degraded"], [one["item_id"] for one in answer["ranked"]]

    with RedisServer() as redis:
        marsrank("import", shop.events, "--items", shop.items, store=redis.url)
        with RunningService(models=shop.models, store=redis.url, store_deadline_ms=2000) as service:
            (*_, own), (route, degraded, fallbacks) = listed("u1"), listed("nobody")
            assert (route, degraded, len(fallbacks)) == ("cold", False, 10)
            redis.kill()
            assert listed("u1") == ("cold", True, fallbacks) != ("cold", True, own)


def test_at_counts_only_earlier_events_and_an_inline_history_scores_like_a_stored_one(service):
    events = [event("replayed", f"i{number}", number * DAY) for number in range(1, 6)]
    service.post_events(events)
    stored = service.score("replayed", at=events[1]["timestamp"])
    assert stored["history_length"] == 3
    assert service.score(None, history=events * 2, at=events[1]["timestamp"])["scores"] == stored["scores"]


def test_yesterday_counts_for_more_than_last_year(service):
    def lift(days_ago):
        """Of the event's category over another. One pair of items would rest on the luck of their embeddings."""
        scores = service.score(None, ITEMS, history=[event(None, "i0", days_ago * DAY)])["scores"]
        return sum(scores[12::12]) / sum(scores[3::12])

    assert lift(0.5) > 2 * lift(365)


def test_an_event_slightly_ahead_of_the_clock_counts_with_no_negative_age(service):
    service.post_events([event("early", "i1", -120)])
    [explained] = service.score("early", explain=True)["explanation"]["events"]
    assert 0 <= explained["age_days"] < 2 / DAY


def test_a_new_item_is_listed_and_its_category_is_used(service):
    service.request("POST", "/v1/items", {"items": [{"item_id": "new book", "category": "books"}]})
    history = [event(None, "i0"), event(None, "i12"), event(None, "new in the history")]
    answer = service.score(None, ["new book", "new thing", "i1"], history=history)
    assert sorted(answer["unknown_items"]) == ["new book", "new in the history", "new thing"]
    assert answer["scores"][0] > 2 * answer["scores"][1]


def test_ids_are_opaque_text(service):
    for user in ("007", "7", "NA", "a/b?c#d", "}", "tab\tnew\nline", "<b>é😀", "x" * 256):
        service.post_events([event(user, user)])
        assert [one["item_id"] for one in service.get(f"/v1/users/{quote(user, safe='')}")["events"]] == [user]
    answer = service.score(7, [7, "007"])
    assert (answer["history_length"], sorted(answer["unknown_items"])) == (1, ["007", "7"])


def test_impressions_are_not_interest_and_any_request_id_is_taken(service):
    service.post_events(event("viewer", f"i{number}", label=0) for number in range(30))
    assert service.score("viewer")["route"] == "cold"
    service.post_events(event("viewer", item, label=1, request_id="never issued") for item in ("i1", "i2"))
    assert service.score("viewer")["history_length"] == 2


def test_the_explanation_adds_up(service):
    answer = service.score("u1", ITEMS[:20], explain=True)
    why = answer["explanation"]
    assert "8 events, fewer than the 20" in why["reason"]
    assert why["top_candidates"][0] == ITEMS[answer["scores"].index(max(answer["scores"]))]
    assert why["half_lives_days"] == sorted(why["half_lives_days"])
    for one in why["events"]:
        assert one["age_days"] == pytest.approx((answer["t_now"] - one["timestamp"]) / DAY, abs=1e-4)
        parts = (
            share * 0.5 ** (one["age_days"] / days)
            for share, days in zip(why["alpha"], why["half_lives_days"], strict=True)
        )
        assert one["time_weight"] == pytest.approx(sum(parts), abs=1e-5)
    assert math.fsum(one["attention"][0] for one in why["events"]) == pytest.approx(1)


def test_an_events_effect_is_the_score_that_it_adds(service):
    history, at = [event(None, "i0", DAY), event(None, "i5", 2 * DAY)], time.time()
    both, without = (service.score(None, ["i12"], history=past, at=at, explain=True) for past in (history, history[1:]))
    [effect] = both["explanation"]["events"][0]["effect"]
    assert 0 < effect == pytest.approx(both["scores"][0] - without["scores"][0], abs=1e-6)


def test_concurrent_callers_each_get_their_own_history(service):
    service.post_events(event(f"own{length}", f"i{n}") for length in range(1, 41) for n in range(length))
    with ThreadPoolExecutor(16) as pool:
        lengths = list(pool.map(lambda length: service.score(f"own{length}")["history_length"], [*range(1, 41)] * 5))
    assert lengths == [*range(1, 41)] * 5


def test_a_new_item_that_catches_on_ranks_well_on_every_replica_and_after_a_restart(own):
    def place(service):
        return sum(
            score >= scores[0] for scores in [service.score("nobody", ["hit", *ITEMS])["scores"]] for score in scores
        )

    with RunningService(**own) as first, RunningService(**own) as second:
        assert place(first) > 120
        first.post_events(event(f"fan{number}", "hit", number) for number in range(100))
        assert place(first) <= 24
        wait_until(lambda: place(second) == place(first), "the trend to reach the other replica")
        expected = first.score("nobody", ["hit"])["scores"]
    with RunningService(**own) as restarted:
        assert restarted.score("nobody", ["hit"])["scores"] == pytest.approx(expected)


def test_with_an_empty_store_the_fallback_ranks_by_the_training_log(own, tmp_path):
    with RunningService(**own) as filled, RunningService(**own | {"store": f"sqlite:///{tmp_path}/empty.db"}) as empty:
        assert "store is empty" in empty.output and "store is empty" not in filled.output
        assert empty.score("nobody", ITEMS)["scores"] == pytest.approx(
            filled.score("nobody", ITEMS)["scores"], abs=1e-6
        )


def test_a_deleted_user_stays_cold_after_the_same_import(own, shop):
    with RunningService(**own) as service:
        service.request("DELETE", "/v1/users/u0")
        assert service.get("/v1/users/u0")["events"] == []
        marsrank("import", shop.events, **own)
        assert service.score("u0")["route"] == "cold"
        assert service.score("u1")["route"] == "sparse"
