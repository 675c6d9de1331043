"""The OpenAPI document, and Swagger UI on it."""

import re

import pytest
from playwright.sync_api import expect

from marsrank.server.protocol import MAX_HEAD_BYTES
from tests.running import RunningService
from tests.shops import event

KEY = "open sesame"


@pytest.fixture(scope="module")
def service(shop, tmp_path_factory):
    store = f"sqlite:///{tmp_path_factory.mktemp('reference')}/store.db"
    with RunningService(models=shop.models, store=store, api_key=KEY, max_candidates=1234) as running:
        running.post_events([event("u1", "i1"), event("a", "i2"), event("a#b", "i3")])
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
    for name in names:
        block = unfold(reference, name)
        expect(execute(block).locator(".response-col_status"), name).to_have_text("200")
        unfold(reference, name)
    assert state() == before
    assert not any(one["samples"] for one in service.get("/v1/drift")["signals"])


def test_an_id_in_a_path_names_that_id_only(reference, service):
    block = unfold(reference, "delete_user")
    block.get_by_placeholder("user_id").fill("a#b")
    expect(execute(block)).to_contain_text('"deleted": true')
    assert [service.get(f"/v1/users/{user}")["history_length"] for user in ("a", "a%23b")] == [1, 0]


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
    assert reference.evaluate("document.documentElement.scrollWidth") <= 360
