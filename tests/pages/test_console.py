"""The console in a real browser, on a service whose store, versions and traffic change under it."""

import re
import shutil
import signal
import uuid
from types import SimpleNamespace

import numpy as np
import pytest
from playwright.sync_api import expect

from marsrank.versions.pointer import Pointer, Versions
from tests.redis_servers import RedisServer, wait_until
from tests.running import RunningService, marsrank
from tests.shops import DAY, event

KEY, READ_KEY = "open sesame", "scores only"
MARKUP = "<img src=x onerror=alert(1)>"
SHELVES = f"""
[home]
top_k = 4

[home.arms]
old = {{ share = 0.3, ranker = "caller" }}
"{MARKUP}" = {{ share = 0.4, filter = {{ category = "shoes" }} }}
bestsellers = {{ share = 0.3, ranker = "trending" }}

["{MARKUP}{"  x" * 8}"]
exclude_seen = ["{MARKUP}?"]
"""


@pytest.fixture(scope="module")
def site(shop, tmp_path_factory):
    models = shutil.copytree(shop.models, tmp_path_factory.mktemp("console") / "models")
    with RedisServer("--appendonly", "yes") as redis:
        marsrank("import", shop.events, "--items", shop.items, store=redis.url)
        settings = {"api_key": KEY, "read_key": READ_KEY, "drift_min_samples": 20, "store_deadline_ms": 2000}
        with RunningService(models=models, store=redis.url, **settings) as service:
            yield SimpleNamespace(service=service, redis=redis, versions=Versions(models))


@pytest.fixture
def service(site):
    return site.service


@pytest.fixture
def serve(site):
    """Changes the pointer for one test."""

    def change(**fields):
        with site.versions.editing() as pointer:
            vars(pointer).update(Pointer(**{"active": "v1"} | fields))
        site.service.wait_for(model_version=pointer.active, canary=pointer.canary)

    yield change
    change()


@pytest.fixture
def shelves(site):
    """Gives the service SHELVES for one test."""
    path = site.versions.folder / "shelves.toml"
    path.write_text(SHELVES)
    site.service.wait_for(shelves={"home": ["old", MARKUP, "bestsellers"], MARKUP + "  x" * 8: []})
    yield path
    path.unlink()
    site.service.wait_for(shelves={}, shelves_refused=None)


@pytest.fixture
def console(page, service):
    page.goto(service.url)
    enter_key(page, KEY)
    expect(page.locator("#list tbody tr")).to_have_count(10)
    return page


def enter_key(page, key):
    page.fill("#key", key)
    page.click("text=Use key")


def fill(page, **inputs):
    """Returns once the answer to the new inputs is on show."""
    for name, value in inputs.items():
        page.fill(f"#{name}", str(value))
    expect(page.locator("#list")).to_have_attribute("aria-busy", "false")


def stop(days):
    """The slider's position."""
    return [0, 0.25, 0.5, 1, 2, 3, 5, 7, 10, 14, 21, 30, 45, 60].index(days)


def listed(page, panel="list"):
    return page.locator(f"#{panel} .item").evaluate_all("buttons => buttons.map(button => button.value)")


def column(page, panel, title):
    place = page.locator(f"#{panel} th").all_inner_texts().index(title) + 1
    return page.locator(f"#{panel} td:nth-child({place})").all_inner_texts()


def ids(answer):
    return [row["item_id"] for row in answer["ranked"]]


def new_user(service, *items):
    user = str(uuid.uuid4())
    service.post_events(event(user, item, (1 + 4 * back) * 3600) for back, item in enumerate(items))
    return user


def test_it_opens_on_recommendations_with_titles_and_leaves_no_trace(console, service, shop):
    answer = service.recommend("u1", probe=True)
    assert listed(console) == ids(answer)
    scores = [row["score"] for row in answer["ranked"]]
    assert list(map(float, column(console, "list", "score"))) == pytest.approx(scores, rel=0.01)
    titles = {item["item_id"]: item["title"] for item in shop.log.items}
    expect(console.locator("#list .item")).to_have_text([titles[item] for item in ids(answer)])
    expect(console.locator("#list .source")).to_contain_text("Scored by v1 on the sparse route")
    assert not any(one["samples"] for one in service.get("/v1/drift")["signals"])


def test_a_click_shows_similar_items_and_the_filter_holds_for_both_lists(console, service):
    clicked = listed(console)[0]
    console.locator("#list .item").first.click()
    expect(console.locator("#similar tbody tr")).to_have_count(5)
    request = {"items": [clicked], "top_k": 5, "probe": True}
    assert listed(console, "similar") == ids(service.request("POST", "/v1/similar", request))

    fill(console, filter="category = shoes | games\n price>=10 \nprice < 40.5\nbrand != elm")
    rules = {"filter": {"category": ["shoes", "games"], "price": {"gte": 10, "lt": 40.5}, "brand": {"not": "elm"}}}
    assert listed(console) == ids(service.recommend("u1", probe=True, **rules)) != []
    expect(console.locator("#similar")).to_have_attribute("aria-busy", "false")
    assert listed(console, "similar") == ids(service.request("POST", "/v1/similar", request | rules))

    fill(console, filter="price < 0")
    expect(console.locator("#list")).to_contain_text("No item passes the filter.")
    console.click("#similar .close")
    expect(console.locator("#similar")).to_be_hidden()


def test_typed_candidates_are_ranked_and_the_smallest_scores_keep_their_digits(console, service):
    def shrink(route):
        answer = route.fetch().json()
        route.fulfill(json=answer | {"ranked": [row | {"score": row["score"] / 1e6} for row in answer["ranked"]]})

    console.route("**/v1/rank", shrink)
    fill(console, candidates=" i3 \n\ni1\ni2")
    answer = service.request("POST", "/v1/rank", {"user_id": "u1", "items": ["i3", "i1", "i2"], "probe": True})
    assert listed(console) == ids(answer)
    scores = [row["score"] / 1e6 for row in answer["ranked"]]
    assert list(map(float, column(console, "list", "score"))) == pytest.approx(scores, rel=0.01, abs=0)


def test_the_events_lie_on_the_decay_curve_and_slide_down_it(console, service):
    def dots():
        return console.locator("#why circle").evaluate_all(
            "dots => dots.map(dot => [dot.cx, dot.cy].map(at => at.baseVal.value))"
        )

    user = new_user(service, "i1", "i2", "i3")
    fill(console, user=user)
    explanation = service.recommend(user, explain=True, probe=True)["explanation"]
    assert console.locator("#why polyline").count() == len(explanation["lambda"]) + 1
    weights = [one["time_weight"] for one in explanation["events"]]
    assert list(map(float, column(console, "why", "time weight"))) == pytest.approx(weights, abs=0.011)

    today, before = dots(), listed(console)
    fill(console, days=stop(60))
    points = console.locator("#why .mix[points]").get_attribute("points").split()
    curve = np.array([point.split(",") for point in points], float)
    for (x, y), (_, y_today) in zip(dots(), today, strict=True):
        assert y == pytest.approx(np.interp(x, *curve.T), abs=1) and y > y_today
    assert len(today) == 3

    moves = [before.index(item) - place if item in before else None for place, item in enumerate(listed(console))]
    arrows = ["▲ new" if move is None else f"▲ {move}" if move > 0 else f"▼ {-move}" if move else "" for move in moves]
    assert column(console, "list", "against today") == arrows


def test_a_long_history_shows_the_events_that_have_a_time_weight(console):
    fill(console, history="\n".join(f"i{days}, {days}" for days in range(1, 61)))
    assert console.locator("#why circle").count() == len(listed(console, "why")) == 50
    expect(console.locator("#why")).to_contain_text("These are the newest 50 of 60 events.")


def test_a_composed_history_is_trimmed_and_a_mistyped_item_is_marked(console):
    fill(console, history="i7,0.5\ni2,30")
    tidy = listed(console)
    fill(console, history=" i7 , 0.5 \n\ni2,  30")
    assert listed(console) == tidy and listed(console, "why") == ["i7", "i2"]
    expect(console.locator("#why tbody tr")).to_contain_text(["12 hours ago", "30 days ago"])
    expect(console.locator(".tag")).to_have_count(0)

    fill(console, history="i7, 0\nl2, 30")
    expect(console.locator("#why tr:has(.tag) .item")).to_have_text(["l2"])
    expect(console.locator("#list .warning")).to_contain_text("Training never saw “l2”")


def test_bad_input_gets_a_plain_sentence_and_no_list(console):
    for name, value, said in [
        ("user", " ", "Enter a user id"),
        ("user", "u" * 257, "An id has at most 256 characters."),
        ("history", "i7", "Write each past event as “item, days ago”, not as “i7”."),
        ("history", "i7, 99999", "from 0 to 10,000 days ago"),
        ("filter", "books", "such as “price <= 20”, not as “books”."),
        ("filter", "price < cheap", "“price <” needs a number"),
        ("filter", "brand != birch, elm", "Separate choices with “|”"),
        ("filter", "brand = birch or elm", "Separate choices with “|”"),
        ("filter", "price => 20", "The signs are =, !=, <, <=, > and >=."),
        ("filter", "brand = elm and price < 20", "Write one condition a line."),
        ("filter", "brand = [elm]", "with no brackets"),
        ("filter", "brand = elm || birch", "has an empty choice"),
        ("filter", "colour = red", "The filter cannot use “colour”. No item has this attribute; items have brand,"),
        ("filter", "__proto__ = red", "The filter cannot use “__proto__”."),
        ("filter", "\n".join(f"a{n} = 1" for n in range(33)), "The service cannot read the filter field."),
    ]:
        before = console.input_value(f"#{name}")
        fill(console, **{name: value})
        expect(console.locator("#list .error")).to_contain_text(said)
        expect(console.locator("#request [aria-invalid=true]")).to_have_id(name)
        assert listed(console) == listed(console, "why") == []
        console.fill(f"#{name}", before)
    fill(console)
    assert len(listed(console)) == 10 and console.locator("#request [aria-invalid=true]").count() == 0


def test_markup_stays_text(console, service):
    item = {"item_id": MARKUP + "#?/", "category": MARKUP, "features": {"title": "A " + MARKUP, "brand": MARKUP}}
    service.request("POST", "/v1/items", {"items": [item]})
    service.post_events([event(MARKUP, item["item_id"], action=MARKUP), event(MARKUP, "i0")])
    fill(console, user=MARKUP, candidates=item["item_id"])
    console.click("#list .item")
    for shown in ("#list .item", "#why h2", "#why tbody", "#similar h2"):
        expect(console.locator(shown)).to_contain_text("A " + MARKUP)
    fill(console, filter=MARKUP)
    expect(console.locator("#list .error")).to_contain_text("onerror")
    assert console.locator("img").count() == 0
    service.request("POST", "/v1/items", {"items": [{"item_id": item["item_id"], "available": False}]})


@pytest.mark.parametrize("width", [360, 1280])
def test_only_ids_wrap(console, service, width):
    console.set_viewport_size({"width": width, "height": 800})
    items = [str(uuid.uuid4()), uuid.uuid4().hex * 8]
    service.request("POST", "/v1/items", {"items": [{"item_id": item, "available": False} for item in items]})
    fill(console, user=new_user(service, *items, "i1"), candidates=f"{uuid.uuid4()}\n{'x' * 256}\ni2", days=stop(45))
    lines = """cells => cells.filter(cell => cell.textContent).map(cell => {
        const range = document.createRange();
        range.selectNodeContents(cell);
        return new Set([...range.getClientRects()].map(box => Math.round(box.bottom))).size;
    })"""
    counts = console.locator("#list td:not(.wraps), #why td:not(.wraps)").evaluate_all(lines)
    assert len(counts) >= 12 and set(counts) == {1}
    too_wide = "nodes => nodes.filter(node => node.scrollWidth > node.clientWidth).map(node => node.id)"
    assert console.locator("html, .panel, .scroll").evaluate_all(too_wide) == []


def test_a_shelf_shows_each_users_arm_and_asks_only_probes(shelves, console, service):
    sent = []
    console.on("request", lambda request: request.method == "POST" and sent.append(request.post_data_json))
    answers = {f"u{n}": service.recommend(f"u{n}", shelf="home", probe=True) for n in range(40)}
    user_in = {answer["arm"]: user for user, answer in answers.items()}
    console.select_option("#shelf", "home")

    fill(console, user=user_in["old"])
    expect(console.locator("#list .shelf")).to_have_text("Shelf home, arm old (the control of 3).")
    expect(console.locator("#list")).to_contain_text("The list is empty, because your own system shows a list")
    assert listed(console) == []
    for arm in ("bestsellers", MARKUP):
        fill(console, user=user_in[arm])
        expect(console.locator("#list .shelf")).to_have_text(f"Shelf home, arm {arm} (one of 3).")
        assert listed(console) == ids(answers[user_in[arm]]) and len(listed(console)) == 4
        assert ("no model" in console.inner_text("#why")) == (arm == "bestsellers")
    console.locator("#list .item").first.click()
    expect(console.locator("#similar .shelf")).to_contain_text(MARKUP)
    expect(console.locator("#similar tbody tr")).to_have_count(4)
    fill(console, history="i7, 1")
    expect(console.locator("#list .shelf")).to_contain_text("A request with no user id always gets the control.")
    assert console.locator("img").count() == 0
    assert sent and all(request["probe"] for request in sent)


def test_the_page_follows_the_shelves_file_and_shows_warnings_as_text(shelves, console):
    console.set_viewport_size({"width": 360, "height": 800})
    console.select_option("#shelf", index=2)
    expect(console.locator("#list .shelf")).to_contain_text(MARKUP)
    expect(console.locator("#list .warning")).to_contain_text(f"no event has had the action '{MARKUP}?'")
    shelves.write_text(f'["{MARKUP}"]\ntop_k = 0')
    expect(console.locator("#versions")).to_contain_text(re.compile("the shelves were refused: .*line 2.*onerror"))
    assert console.input_value("#shelf").startswith(MARKUP) and console.locator("img").count() == 0
    assert console.locator("html").evaluate("page => page.scrollWidth <= page.clientWidth")
    shelves.write_text("")
    expect(console.locator("#shelf")).to_be_hidden()
    expect(console.locator("#list .shelf")).to_have_count(0)
    expect(console.locator("#list tbody tr")).to_have_count(10)


def test_the_read_only_key_gets_a_shelf_unless_it_lists_a_history(shelves, page, service):
    shelves.write_text("[top]\ntop_k = 3\n[again]\nonly_seen = true")
    page.goto(service.url)
    enter_key(page, READ_KEY)
    page.select_option("#shelf", "top")
    expect(page.locator("#list tbody tr")).to_have_count(3)
    page.select_option("#shelf", "again")
    expect(page.locator("#list .error")).to_contain_text("This shelf's “only_seen” lists the user's stored events")


def test_reasons_and_explored_items_are_marked(console, service, shop):
    def reason(row):
        return "the user has had it" if row["because"] == row["item_id"] else f"of {titles[row['because']]}"

    def has_both_kinds(ranked):
        return {row["because"] == row["item_id"] for row in ranked if "because" in row} == {True, False}

    answers = ((f"u{n}", service.recommend(f"u{n}", because=True, probe=True)["ranked"]) for n in range(200))
    user, ranked = next(one for one in answers if has_both_kinds(one[1]))
    fill(console, user=user)
    titles = {item["item_id"]: item["title"] for item in shop.log.items}
    reasons = [f"because {reason(row)}" for row in ranked if "because" in row]
    expect(console.locator("#list .because")).to_have_text(reasons)

    def explore_the_third(route):
        answer = route.fetch().json()
        answer["ranked"][2]["explored"] = True
        route.fulfill(json=answer)

    console.route("**/v1/recommend", explore_the_third)
    console.click("#request button")
    expect(console.locator("#list tr:has(.explored) .item")).to_have_text([titles[ranked[2]["item_id"]]])


def test_a_wrong_key_gets_a_message_beside_the_field(page, service):
    page.goto(service.url)
    for key, said in [
        ("open barley", "This key is wrong."),
        (f"“{KEY}”", "Enter it without the quotes."),
        ("", "Enter"),
    ]:
        enter_key(page, key)
        expect(page.locator("#key-form .error")).to_contain_text(said)
        expect(page.locator("#list .error")).to_have_text("Enter the service's API key above.")
    enter_key(page, f" {KEY} ")
    expect(page.locator("#key-form")).to_be_hidden()
    expect(page.locator("#list tbody tr")).to_have_count(10)


def test_the_read_only_key_gives_lists_and_follows_the_service(page, service, serve):
    page.goto(service.url)
    enter_key(page, READ_KEY)
    expect(page.locator("#list .item")).to_have_text(ids(service.recommend("u1", probe=True)))
    expect(page.locator("#why")).to_contain_text("“Why” needs the full key")
    expect(page.locator("#key-form")).to_be_hidden()
    expect(page.locator("#days")).to_be_disabled()

    serve(active="v2")
    expect(page.locator("#versions")).to_have_text("v2 is active · read-only key")
    expect(page.locator("#drift h3")).to_contain_text("v2 (active)")
    expect(page.locator("#list .source")).to_contain_text("Scored by v2")

    fill(page, history="i7, 1\ni2, 3")
    assert listed(page, "why") == ["i7", "i2"]
    fill(page, history="")
    page.click("#change-key")
    enter_key(page, KEY)
    expect(page.locator("#why tbody tr")).to_have_count(service.get("/v1/users/u1")["history_length"])


def test_the_slider_brings_a_fresh_answer_after_each_change(console, service, serve):
    def out_and_back():
        fill(console, days=stop(30))
        fill(console, days=stop(0))
        assert listed(console) == ids(service.recommend(user, probe=True))
        assert "against today" not in console.inner_text("#list")
        return console.inner_text("#list .source")

    user = new_user(service, "i1", "i2")
    fill(console, user=user)
    service.post_events([event(user, "i100")])
    assert "3 events" in out_and_back()
    serve(active="v2")
    assert "Scored by v2" in out_and_back()
    service.request("DELETE", f"/v1/users/{user}")
    assert "no events" in out_and_back()


def test_answers_from_two_versions_get_no_arrows(console, serve):
    def promote_in_between(route):
        if "at" in route.request.post_data_json:
            serve(active="v2")
        route.continue_()

    console.route("**/v1/recommend", promote_in_between)
    console.route("**/v1/drift", lambda route: None)  # so that the console does not learn of it and ask again
    fill(console, days=stop(30))
    assert "Scored by v2" in console.inner_text("#list") and "against today" not in console.inner_text("#list")


def test_a_slow_answer_never_stands_beside_another_user(console, service):
    held = []
    console.route("**/v1/recommend", lambda route: held.append(route))
    for user in ("u2", "u3"):
        with console.expect_request("**/v1/recommend"):
            console.fill("#user", user)
            assert console.get_attribute("#list", "aria-busy") == console.get_attribute("#why", "aria-busy") == "true"
    wait_until(lambda: console.title() and len(held) == 2, "both requests")
    for route in reversed(held):
        route.fulfill(json=service.request("POST", "/v1/recommend", route.request.post_data_json))
    expect(console.locator("#list h2")).to_have_text("Recommendations for u3")
    assert listed(console) == ids(service.recommend("u3", probe=True))


def test_a_paused_service_gives_an_error_and_then_an_answer(console, service):
    service.process.send_signal(signal.SIGSTOP)
    try:
        console.fill("#user", "u3")
        expect(console.locator("#list")).to_have_attribute("aria-busy", "true")
        for panel in ("#list", "#drift"):
            expect(console.locator(f"{panel} .error")).to_have_text("The service did not answer within 10 seconds.")
        assert listed(console) == []
    finally:
        service.process.send_signal(signal.SIGCONT)
    expect(console.locator("#list h2")).to_have_text("Recommendations for u3")


def test_a_lost_connection_and_a_proxys_error_page_get_plain_sentences(console):
    console.route("**/v1/**", lambda route: route.abort())
    fill(console, user="u2")
    expect(console.locator("#list .error")).to_have_text("The service cannot be reached.")
    console.route("**/v1/**", lambda route: route.fulfill(status=502, body="<h1>Bad Gateway</h1>"))
    fill(console, user="u3")
    expect(console.locator("#list .error")).to_contain_text("answered in its place, with status 502.")


def test_a_store_that_stops_and_returns(console, site):
    site.redis.kill()
    try:
        expect(console.locator("#list .warning")).to_contain_text("The store cannot be reached")
        expect(console.locator("#drift .feed")).to_contain_text("The store cannot be reached")
        expect(console.locator("#health")).to_have_text("the store cannot be reached")
        expect(console.locator("#drift h2")).to_have_text("Drift: the store cannot be reached")
        assert listed(console, "why") == []
        fill(console, filter="price < 0")
        assert "No item passes the filter" not in console.inner_text("#list")
        fill(console, filter="")
    finally:
        site.redis.start()
    expect(console.locator("#list .source")).to_contain_text("sparse route")
    expect(console.locator("#drift .feed")).to_contain_text("The newest event is")
    expect(console.locator("#health")).not_to_contain_text("cannot be reached")


def test_a_canary_is_named_and_has_its_own_drift_with_the_worst_first(console, service, serve):
    serve(canary="v2", canary_share=1.0)
    for number in range(150):
        service.score(f"u{number}", ["never seen"])
    expect(console.locator("#list .source")).to_contain_text("Scored by v2, the canary,")
    expect(console.locator("#drift h3")).to_have_text(["v1 (active): too few samples", "v2 (canary): drifted"])
    expect(console.locator("#drift h2")).to_have_text("Drift: drifted")

    report = service.get("/v1/drift?version=v2")
    alarms = [one["psi"] for one in report["signals"] if one["status"] == "drifted" and one["signal"] != "score"]
    assert len(alarms) > 6
    shown = console.locator("#drift .version > table td:nth-child(3)")
    expect(shown).to_have_text([f"{psi:.3f}" for psi in sorted(alarms, reverse=True)])


def test_a_store_that_is_down_at_the_start_then_empty_then_stalled(page, shop):
    with RedisServer() as redis:
        redis.kill()
        with RunningService(models=shop.models, store=redis.url) as service:
            page.goto(service.url)
            feed = page.locator("#drift .feed")
            expect(feed).to_contain_text("The store cannot be reached.")
            expect(page.locator("#list .error")).to_contain_text("has not yet been able to read it.")
            redis.start()
            expect(feed).to_contain_text("The store has no events.")
            service.post_events([event("u1", "i1", 3 * DAY)])
            stalled = r"The feed has stalled: the newest event is 3 days old, and the limit is [\d.]+ (hour|minute)s?\."
            expect(feed).to_have_text(re.compile(stalled))
            expect(page.locator("#health")).to_have_text("the feed has stalled")
            expect(page.locator("#list .source")).to_contain_text("The user has 1 event,")
            marsrank("import", shop.events, "--items", shop.items, store=redis.url)
            expect(page.locator("#list .source")).not_to_contain_text("1 event,")
            expect(page.locator("#list tbody tr")).to_have_count(10)
            service.request("DELETE", "/v1/users/u1")
            expect(page.locator("#list .source")).to_contain_text("The user has no events")


def test_a_filter_means_what_it_says(console, service):
    prices, tags = {"p1": 12.5, "p2": 13, "p3": 14}, {"p1": ["red", "a, b"], "p2": ["red", "sale"], "p3": ["sale"]}
    items = [{"item_id": item, "features": {"cost": prices[item], "tags": tags[item]}} for item in prices]
    service.request("POST", "/v1/items", {"items": items})
    fill(console, candidates="p1\np2\np3")
    for lines, passing in [
        ("cost = 12.50", ["p1"]),
        ("cost != 12.50", ["p2", "p3"]),
        ('tags = "sale"', ["p2", "p3"]),
        ("tags = “a, b” | sale\ncost < 14", ["p1", "p2"]),
        ("tags = red\ntags = sale", ["p2"]),
        ("tags = red\ntags != sale", ["p1"]),
        ("cost > 12\ncost > 13\ncost != 12.5", ["p3"]),
    ]:
        fill(console, filter=lines)
        assert sorted(listed(console)) == passing, lines
    service.request("POST", "/v1/items", {"items": [{"item_id": item, "available": False} for item in prices]})


def test_an_answer_that_missed_its_deadline_is_replaced(console):
    def degrade(route):
        route.fulfill(json=route.fetch().json() | {"degraded": True, "history_length": 0})

    console.route(
        "**/v1/recommend", lambda route: degrade(route) if "because" in route.request.post_data else route.fallback()
    )
    fill(console, user="u2")
    expect(console.locator("#list .warning")).to_contain_text("The store did not answer in time")
    console.unroute_all(behavior="wait")
    expect(console.locator("#list .warning")).to_have_count(0)


def test_hidden_and_deleted_candidates_are_named(console, service):
    service.request("POST", "/v1/items", {"items": [{"item_id": "hid", "available": False}, {"item_id": "gone"}]})
    service.request("DELETE", "/v1/items/gone")
    fill(console, candidates="hid\ni1\ngone")
    assert listed(console) == ["i1"]
    expect(console.locator("#list .warning")).to_have_text("Left out as hidden or deleted: “hid”, “gone”.")


def test_filler_is_marked_and_odd_titles_can_be_read_and_clicked(console, service):
    family = "👨‍👩‍👧"
    items = {"blank": " \u200b ", "long": "x" * 99 + family + "and more"}
    service.request(
        "POST", "/v1/items", {"items": [{"item_id": one, "features": {"title": items[one]}} for one in items]}
    )
    fill(console, candidates="long")
    expect(console.locator("#list .item")).to_have_text("x" * 99 + family + "…")
    fill(console, candidates="blank")
    console.click("#list .item:text('blank')")
    expect(console.locator("#similar .filler")).to_have_count(5)
    expect(console.locator("#similar .warning")).to_contain_text("Nothing is known to go with this item.")
    fill(console, candidates="i1")
    console.click("#list .item")
    expect(console.locator("#similar .filler")).to_have_count(0)
    service.request("POST", "/v1/items", {"items": [{"item_id": item, "available": False} for item in items]})


def test_the_slider_stops_at_a_day_a_week_and_a_month(console):
    for days, said in (1, "in 1 day"), (7, "in 7 days"), (30, "in 30 days"):
        fill(console, days=stop(days))
        expect(console.locator("#list h2")).to_have_text(f"Recommendations for u1 {said}")


def test_a_change_of_key_can_be_cancelled(console):
    for cancel in (lambda: console.click("#keep-key"), lambda: console.press("#key", "Escape")):
        console.click("#change-key")
        console.fill("#key", "half a")
        cancel()
        expect(console.locator("#key-form")).to_be_hidden()
    fill(console, user="u2")
    assert len(listed(console)) == 10


def test_polls_and_new_answers_leave_the_focus_where_it_is(console, service):
    for number in range(150):
        service.recommend(f"u{number}")
    summary = console.locator("#drift summary").first
    summary.focus()
    with console.expect_response("**/v1/recommend"):
        service.post_events([event(str(uuid.uuid4()), "i1", 0)])
    with console.expect_response("**/v1/recommend"):
        pass
    expect(summary).to_be_focused()

    user = new_user(service, "i1", "i2")
    fill(console, user=user)
    console.focus("#why .item[value=i1]")
    service.post_events([event(user, "i3")])
    expect(console.locator("#why tbody tr")).to_have_count(3)
    expect(console.locator("#why .item[value=i1]")).to_be_focused()
