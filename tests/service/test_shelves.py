"""Shelves and their arms, from the file to the answer."""

import csv
import json
import re
import shutil
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

from marsrank import Ranker
from marsrank.deletions import hash_user
from marsrank.errors import MarsrankError
from marsrank.versions.shelves import MOST_BYTES, assign, read_shelves
from tests.redis_servers import wait_until
from tests.running import RunningService, environment, marsrank
from tests.shops import DAY, event

PAGE = Path(__file__).parents[2] / "docs" / "testing.md"
ODD = 'a"\\<b>{c}'
SHELVES = f"""
[plain]
top_k = 4
exclude = ["i1"]
filter = {{ stock = {{ gt = 0 }} }}
fields = ["stock", "price"]

[home]
top_k = 3
[home.arms]
old = {{ share = 0.25, ranker = "caller" }}
next = {{ share = 0.25, ranker = "v2" }}
{json.dumps(ODD)} = {{ share = 0.5, top_k = 5 }}

[again]
ranker = "buy_again"

[reasons]
because = true
"""


@pytest.fixture
def shelved(own):
    (own["models"] / "shelves.toml").write_text(SHELVES)
    return own


def ids(answer):
    return [one["item_id"] for one in answer["ranked"]]


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("[a]\ntop_k = 3\n\n[b]\ntop_k = 0\n", 5, "top_k"),
        ("[a]\n\ntopk = 3\n", 3, "topk"),
        ("[a]\ntop_k = \n", 2, "not TOML"),
        ("top_k = 3\n", 1, "must be a shelf"),
        ('[a]\nuser_id = "u1"\n', 2, "belongs to each request"),
        ("[a]\ntop_k = 1\nfilter = { price = { under = 3 } }\n", 3, "under"),
        ("[a.arms]\nx = { share = 0.5 }\ny = { share = 0.2 }\n", 1, "add up to 0.7"),
        ("[a.arms]\nx = { share = 0.5 }\ny = { top_k = 2 }\n", 3, "needs a `share`"),
        ('[a.arms]\nx = { share = 0.5 }\ny = { share = 0.5, ranker = "v9" }\n', 3, "'v9'"),
        ("[a.arms]\nx = { share = 1 }\n", 1, "2 to 20 arms"),
    ],
)
def test_a_fault_is_named_with_its_line(tmp_path, text, line, cause):
    with pytest.raises(MarsrankError) as refusal:
        read_shelves(tmp_path, ["v1"], text.encode())
    assert re.search(rf"line {line}\b", str(refusal.value)) and cause in str(refusal.value)


def test_a_file_from_windows_is_the_same_and_a_huge_one_is_refused(tmp_path):
    saved = SHELVES.replace("\n", "\r\n").encode("utf-8-sig")
    assert read_shelves(tmp_path, ["v2"], saved) == read_shelves(tmp_path, ["v2"], SHELVES.encode())
    with pytest.raises(MarsrankError, match="larger than"):
        read_shelves(tmp_path, [], b"#" * (MOST_BYTES + 1))


def test_splits_are_fair_and_independent_and_a_growing_arm_keeps_its_users():
    keys = [hash_user(f"u{number}") for number in range(20_000)]
    home, cart, grown = (
        [assign(shelf, "ab", shares, key).arm for key in keys]
        for shelf, shares in [("home", (0.8, 0.2)), ("cart", (0.8, 0.2)), ("home", (0.5, 0.5))]
    )
    both = Counter(map(str.__add__, home, cart))
    for pair, share in {"aa": 0.64, "ab": 0.16, "ba": 0.16, "bb": 0.04}.items():
        assert both[pair] / len(keys) == pytest.approx(share, abs=0.01)
    assert "ba" not in map(str.__add__, home, grown)


def test_a_shelf_gives_defaults_and_every_interface_the_same_arms(shelved, shop, tmp_path):
    now, users = int(time.time()), sorted({row["user_id"] for row in shop.log.events})[:60]
    with RunningService(**shelved) as service:
        cheap = {"filter": {"price": {"lt": 20}}, "at": now}
        first = service.recommend(shelf="plain", **cheap)
        both = {"filter": {"price": {"lt": 20}, "stock": {"gt": 0}}, "at": now}
        assert ids(first) == ids(service.recommend(top_k=4, exclude=["i1"], **both))
        assert first["shelf"] == "plain" and "arm" not in first
        second = service.recommend(shelf="plain", top_k=200, exclude=ids(first)[:1])
        assert len(ids(second)) > 4 and not {"i1", ids(first)[0]} & set(ids(second))
        unknown = service.request("POST", "/v1/recommend", {"user_id": "u1", "shelf": "hom"}, 422)
        assert unknown["field"] == "shelf" and "home" in unknown["detail"]

        answers = {user: service.recommend(user, shelf="home", at=now) for user in users}
        kinds = {(one["arm"], one["model_version"], len(one["ranked"])) for one in answers.values()}
        assert kinds == {("old", "v1", 0), ("next", "v2", 3), (ODD, "v1", 5)}
        for arm, count in Counter(one["arm"] for one in answers.values()).items():
            assert service.metric("marsrank_shelf_requests_total", shelf="home", arm=arm) == count
        assert service.metric("marsrank_model_info", version="v2", role="arm") == 1
        assert service.get("/v1/model")["shelves"]["home"] == ["old", "next", ODD]

    served = {user: (one["arm"], ids(one)) for user, one in answers.items()}
    local = Ranker.load(shelved["models"], shop.events, shop.items).recommend_many(users, shelf="home", at=now)
    assert [(one.arm, [item.item_id for item in one.ranked]) for one in local] == list(served.values())
    out = tmp_path / "lists.csv"
    words = ["--items", shop.items, "--models", shelved["models"], "--shelf", "home", "--at", now, "--out", out]
    marsrank("recommend", shop.events, *words)
    rows = list(csv.DictReader(out.read_text().splitlines()))
    for user, (arm, items) in served.items():
        own = [(row["arm"], row["item_id"]) for row in rows if row["user_id"] == user]
        assert own == [(arm, item) for item in items or [""]]


def test_a_change_reaches_every_worker_and_a_bad_one_holds_nothing_up(shelved):
    path = shelved["models"] / "shelves.toml"
    with RunningService(**shelved, workers=2) as service:
        path.write_text("[new]\ntop_k = 2\n")
        service.wait_for(shelves={"new": []})
        path.write_text("[new]\ntop_k = 7\n[bad]\nvariety = 3\n")
        wait_until(lambda: "line 4" in (service.get("/v1/model")["shelves_refused"] or ""), "the refusal")
        assert service.metric("marsrank_shelves_refused") == 1
        marsrank("models", "promote", "v2", "--force", **shelved)
        service.wait_for(model_version="v2", refused=None)
        assert len(service.recommend(shelf="new")["ranked"]) == 2
        assert "line 4" in marsrank("serve", succeeds=False, port=service.port + 1, **shelved)
        path.write_text("[new]\ntop_k = 7\n[good]\n")
        service.wait_for(shelves={"new": [], "good": []}, shelves_refused=None)
        assert len(service.recommend(shelf="new")["ranked"]) == 7


def test_a_user_keeps_their_arm_and_their_canary_after_logging_in(shelved):
    marsrank("models", "canary", "v2", "--share", "0.5", **shelved)
    with RunningService(**shelved) as service:

        def arms(names):
            return [(service.recommend(one, shelf="home")["arm"], service.score(one)["model_version"]) for one in names]

        def merge(accounts, visitors):
            for account, visitor in zip(accounts, visitors, strict=True):
                service.request("POST", f"/v1/users/{account}/merge", {"from": visitor})

        visitors, phones, tablets, accounts, regulars = ([f"{kind}{n}" for n in range(20)] for kind in "vptar")
        service.post_events(event(user, "i1", 5) for user in visitors[:10] + accounts[5:15])
        service.post_events(event(user, "i1", 3 * DAY) for user in regulars)
        as_visitors, own, as_regulars = arms(visitors), arms(accounts), arms(regulars)
        merge(accounts, visitors)
        assert arms(accounts) == as_visitors != own
        merge(accounts, phones)
        merge(regulars, tablets)
        assert (arms(accounts), arms(regulars)) == (as_visitors, as_regulars)
        for account in accounts:
            service.request("DELETE", f"/v1/users/{account}")
        assert arms(accounts) == own


def test_a_shelf_does_not_let_the_read_only_key_list_a_history(shelved):
    with RunningService(**shelved, api_key="k" * 32, read_key="r" * 32) as service:
        headers = {"Authorization": "Bearer " + "r" * 32}
        for shelf, status in {"plain": 200, "again": 403, "reasons": 403}.items():
            body = {"user_id": "u1", "shelf": shelf}
            assert service.http.post("/v1/recommend", json=body, headers=headers).status_code == status
            service.recommend(shelf=shelf)


def test_the_page_leads_from_a_first_shelf_to_a_verdict(own, shop, tmp_path, monkeypatch):
    demo = tmp_path / "marsrank-demo"
    shutil.copytree(own["models"], demo / "models")
    shop.log.write(demo)
    monkeypatch.chdir(tmp_path)
    variables = environment()
    variables["PATH"] = f"{Path(sys.executable).parent}:{variables['PATH']}"
    printed, names = [], {}
    with RunningService(**own | {"models": demo / "models", "journal": demo / "journal"}) as service:
        for language, code in re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text(), re.DOTALL):
            code = code.replace("localhost:8000", f"127.0.0.1:{service.port}")
            if language == "python":
                exec(code, names)
            else:
                done = subprocess.run(["bash", "-ec", code], env=variables, capture_output=True, text=True, check=True)
                printed.append(done.stdout)
        names["client"].close()
    assert [set(one["attributes"]) for one in json.loads(printed[0])["ranked"]] == [{"title", "price"}] * 8
    old, ours = json.loads(marsrank("results", "--journal", demo / "journal", "--json"))["arms"]
    assert (old["arm"], ours["arm"], old["users"] + ours["users"]) == ("old", "ours", 800)
    assert 0 < old["click_rate"] < ours["click_rate"]
    assert ours["value_lead"]["mean"] > ours["value_lead"]["margin"]
    assert "Warning" not in printed[-1] and "<svg" in (tmp_path / "results.html").read_text()
