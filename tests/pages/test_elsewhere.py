"""The console and the API reference behind a real nginx under a path prefix, and in Firefox."""

import os
import shutil
import socket
import subprocess

import pytest

from tests.firefox import running_firefox
from tests.redis_servers import HOST, free_port, wait_until
from tests.running import RunningService
from tests.shops import event

PREFIX = "/shop/recs"
# The location passes the path on as it came. With a path in `proxy_pass`, nginx would decode the ids in it.
NGINX = """
daemon off; master_process off; pid nginx.pid;
events {{}}
http {{
  access_log off;
  client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
  server {{
    listen 127.0.0.1:{port};
    location {prefix}/ {{
      if ($request_uri ~ ^{prefix}(/.*)) {{ proxy_pass {service}$1; }}
      proxy_set_header Host $http_host;
    }}
    location / {{ return 404; }}
  }}
}}
"""
USER = "ann@example.com/../b c"


@pytest.fixture(scope="module")
def service(shop, tmp_path_factory):
    folder = tmp_path_factory.mktemp("elsewhere")
    for path in shop.store.parent.glob("store.db*"):
        shutil.copy(path, folder)
    with RunningService(models=shop.models, store=f"sqlite:///{folder}/store.db", store_deadline_ms=5000) as running:
        running.post_events([event(USER, "i1"), event(USER, "i2", 3600)])
        yield running


@pytest.fixture
def proxied(service, tmp_path):
    def listens():
        assert nginx.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex((HOST, port)) == 0

    port, program = free_port(), shutil.which("nginx", path=os.environ["PATH"] + ":/usr/sbin")
    (tmp_path / "nginx.conf").write_text(NGINX.format(port=port, prefix=PREFIX, service=service.url))
    with subprocess.Popen([program, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as nginx:
        try:
            wait_until(listens, "nginx to start")
            yield f"http://{HOST}:{port}{PREFIX}/"
        finally:
            nginx.terminate()


def use_both_pages(page, url, service):
    page.goto(url)
    page.wait_for_selector("#list .item")
    page.fill("#user", USER)
    best = service.recommend(USER, probe=True)["ranked"][0]["item_id"]
    page.wait_for_selector(f"#list[aria-busy=false] tbody tr:first-child .item[value={best}]")
    page.wait_for_selector("#why svg")
    page.click("#list .item")
    page.wait_for_selector("#similar .item")

    page.goto(page.evaluate("document.querySelector('nav a[href$=docs]').href"))
    assert USER in execute(page, "get_user", USER) and '"history_length": 2' in execute(page, "recommend")
    assert page.evaluate("document.querySelector('nav a').href") == url


def execute(page, name, user_id=None):
    block = f".opblock[id$='-{name}']"
    page.click(f"{block} .opblock-summary-control")
    if user_id:
        page.fill(f"{block} input", user_id)
    else:
        page.fill(f"{block} textarea", f'{{"user_id": "{USER}", "probe": true}}')
    page.click(f"{block} .execute")
    return page.inner_text(f"{block} .live-responses-table .response")


def test_both_pages_work_behind_nginx_under_a_path_prefix(page, proxied, service):
    answers = []
    page.on("response", lambda response: answers.append((response.url, response.status)))
    use_both_pages(page, proxied, service)
    assert [(url, status) for url, status in answers if url.startswith("http") and not url.startswith(proxied)] == []
    assert [(url, status) for url, status in answers if status >= 400] == []


def test_both_pages_work_in_firefox(service, tmp_path):
    with running_firefox(tmp_path / "profile") as page:
        use_both_pages(page, f"{service.url}/", service)
        assert "Firefox" in page.evaluate("navigator.userAgent") and not page.errors
