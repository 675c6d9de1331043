"""The OpenAPI document, and Swagger UI on it."""

import re
import shutil
from urllib.parse import quote

import msgspec
import pytest
from playwright.sync_api import expect

from marsrank.server.endpoints import STRUCT_ANSWERS
from marsrank.server.posts import POSTS
from marsrank.server.protocol import MAX_HEAD_BYTES
from marsrank.server.spec_examples import ANSWERS
from tests.running import RunningService
from tests.shops import event

KEY = "open sesame"


@pytest.fixture(scope="module")
def service(shop, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    models, store = shutil.copytree(shop.models, folder / "models"), f"sqlite:///{folder}/store.db"
    (models / "shelves.toml").write_text("[home]\ntop_k = 4\n")
    with RunningService(models=models, store=store, api_key=KEY, max_candidates=1234) as running:
        running.post_events([event("u1", "i1")])
        running.request(
            "POST", "/v1/items", {"items": [{"item_id": "i1", "category": "toys", "features": {"price": 9}}]}
        )
        yield running


@pytest.fixture
def reference(page, service):
    page.goto(f"{service.url}/docs")
    page.click(".auth-wrapper .authorize")
    page.fill(".auth-container input", KEY)
    page.click(".modal-btn.authorize")
    page.click(".btn-done")
    return page


def operations(service):
    return [operation for path in service.get("/openapi.json")["paths"].values() for operation in path.values()]


def unfold(page, name):
    block = page.locator(f".opblock[id$='-{name}']")
    block.locator(".opblock-summary-control").click()
    return block


def execute(block):
    block.locator(".execute").click()
    return block.locator(".live-responses-table .response")


def is_described(schema):
    return bool(schema.get("description")) or any(map(is_described, schema.get("anyOf", [])))


def test_every_field_error_and_limit_is_described(service):
    spec = service.get("/openapi.json")
    schemas = spec["components"]["schemas"]
    fields = {f"{name}.{field}": one for name in schemas for field, one in schemas[name].get("properties", {}).items()}
    assert {"Explanation.lambda", "RecommendRequest.filter", "Feed.age_limit_s"} <= set(fields)
    assert [name for name, one in fields.items() if not is_described(one)] == []
    for operation in operations(service):
        assert all(map(is_described, [operation, *operation.get("parameters", []), *operation["responses"].values()]))
    introduction = spec["info"]["description"]
    assert "| Candidates (`--max-candidates`) | 1,234 |" in introduction
    assert f"headers | {MAX_HEAD_BYTES // 1024} KB |" in introduction


def test_every_example_works_and_touches_nothing_real(reference, service):
    def state():
        return service.get("/v1/users/u1"), service.get("/v1/items/i1"), service.get("/v1/model")["trending_items"]

    before = state()
    names = [operation["operationId"] for operation in operations(service)]
    assert len(names) == reference.locator(".opblock").count() > 10
    # The first round deletes the example's user and item.
    for name in names * 2:
        block = unfold(reference, name)
        with reference.expect_response(lambda response: response.request.resource_type == "fetch") as answered:
            answer = execute(block)
        expect(answer.locator(".response-col_status"), name).to_have_text("200")
        if isinstance(sample := ANSWERS.get(name), dict):
            assert sample.keys() <= answered.value.json().keys(), name
        if name == "get_user":
            assert answered.value.json()["history_length"] == 1
        unfold(reference, name)
    assert state() == before
    assert not any(one["samples"] for one in service.get("/v1/drift")["signals"])


@pytest.mark.parametrize(
    ("typed", "meant", "other"),
    [
        ("a#b", "a#b", "a"),
        ("bo@example.com", "bo@example.com", "bo%40example.com"),
        ("ann%40example.com", "ann@example.com", "ann%40example.com"),
        ("cy%2540x", "cy%40x", "cy@x"),
        ("50%off %C3%A9", "50%off é", "50%off %C3%A9"),
    ],
)
def test_an_id_in_a_path_names_that_id_only(reference, service, typed, meant, other):
    service.post_events([event(meant, "i3"), event(other, "i2")])
    block = unfold(reference, "delete_user")
    block.get_by_placeholder("user_id").fill(typed)
    expect(execute(block)).to_contain_text('"deleted": true')
    assert [service.get(f"/v1/users/{quote(user)}")["history_length"] for user in (other, meant)] == [1, 0]


def test_a_list_has_examples_of_a_filter_a_boost_and_a_shelf(reference):
    for name in ("recommend", "similar", "rank"):
        block = unfold(reference, name)
        for rule in ("filter", "boost", "shelf"):
            block.locator(".examples-select select").select_option(rule)
            expect(block.locator("textarea")).to_have_value(re.compile(f'"{rule}":'))
            with reference.expect_response(f"**/v1/{name}") as answered:
                execute(block)
            assert rule in answered.value.request.post_data_json and answered.value.ok, answered.value.text()


def test_sample_answers_fit_their_schemas_and_none_is_made_up(reference, service):
    types = STRUCT_ANSWERS | {path.rpartition("/")[2]: post.answer for path, post in POSTS.items()}
    for name, kind in types.items():
        assert msgspec.to_builtins(msgspec.convert(ANSWERS[name], kind)) == ANSWERS[name]
    for operation in operations(service):
        shown = unfold(reference, operation["operationId"]).locator(".response[data-code='200'] .model-example")
        expect(shown).to_be_visible()
        expect(shown).not_to_contain_text(re.compile('"string"|Schemastring$|additionalProp|"degraded": true'))


def test_a_failed_request_replaces_the_last_success(reference):
    block = unfold(reference, "score")
    expect(execute(block)).to_contain_text('"scores"')
    reference.route("**/v1/score", lambda route: route.abort())
    expect(execute(block)).to_contain_text("The service cannot be reached.")
    expect(block.locator(".live-responses-table")).not_to_contain_text(re.compile('"scores"|Failed to fetch'))

    block = unfold(reference, "get_user")
    expect(execute(block)).to_contain_text('"history_length"')
    block.get_by_placeholder("user_id").fill("")
    expect(execute(block)).to_have_count(0)


def test_the_reference_fits_a_phone(reference):
    reference.set_viewport_size({"width": 360, "height": 800})
    reference.click("text=This service's limits")
    expect(execute(unfold(reference, "recommend"))).to_contain_text('"ranked"')
    assert unfold(reference, "delete_user").get_by_placeholder("user_id").bounding_box()["width"] > 240
    assert reference.evaluate("document.documentElement.scrollWidth") <= 360
