"""Firefox as the system's package installs it. Playwright needs a build of its own, so this speaks WebDriver BiDi."""

import json
import os
import shutil
import subprocess
from contextlib import closing, contextmanager
from itertools import count

import websocket

from tests.redis_servers import wait_until

# It reports nothing and fetches nothing by itself, and with no DNS it could reach no host by name.
QUIET = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "toolkit.telemetry.enabled": False,
    "toolkit.telemetry.unified": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "app.normandy.enabled": False,
    "app.shield.optoutstudies.enabled": False,
    "nimbus.rollouts.enabled": False,
    "app.update.auto": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "dom.push.connection.enabled": False,
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
}


@contextmanager
def running_firefox(profile):
    profile.mkdir()
    lines = (f'user_pref("{name}", {json.dumps(value)});\n' for name, value in QUIET.items())
    (profile / "user.js").write_text("".join(lines))
    program = shutil.which("firefox-esr") or "firefox"
    words = [program, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"]
    environment = os.environ | {"HOME": str(profile), "MOZ_CRASHREPORTER_DISABLE": "1"}
    announced = profile / "WebDriverBiDiServer.json"
    with subprocess.Popen(words, env=environment) as process:
        try:
            wait_until(lambda: announced.exists() and "}" in announced.read_text(), "Firefox to start", 120)
            url = f"ws://127.0.0.1:{json.loads(announced.read_text())['ws_port']}/session"
            direct = {"suppress_origin": True, "http_no_proxy": ["127.0.0.1"]}
            with closing(websocket.create_connection(url, timeout=120, **direct)) as connection:
                yield FirefoxPage(connection)
        finally:
            process.terminate()


class FirefoxPage:
    """The few calls of Playwright's page that the tests need. `errors` has those of the page's scripts."""

    def __init__(self, connection):
        self._connection, self._ids, self.errors = connection, count(), []
        self._call("session.new", capabilities={})
        self._call("session.subscribe", events=["log.entryAdded"])
        self._context = self._call("browsingContext.create", type="tab")["context"]

    def goto(self, url):
        self._call("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def evaluate(self, expression):
        answer = self._call(
            "script.evaluate", expression=expression, target={"context": self._context}, awaitPromise=True
        )
        assert answer["type"] == "success", answer
        return answer["result"].get("value")

    def wait_for_selector(self, selector):
        wait_until(lambda: self.evaluate(f"{_find(selector)}?.checkVisibility()"), selector, 60)

    def inner_text(self, selector):
        return self._on(selector, "innerText")

    def click(self, selector):
        # As with a mouse, the focus moves first. A field that loses it hands its text to the page.
        self._on(selector, "focus()")
        self._on(selector, "click()")

    def fill(self, selector, text):
        self._on(selector, "select()")
        self._on(selector, "focus()")
        self.evaluate(f"document.execCommand('insertText', false, {json.dumps(text)})")

    def _on(self, selector, member):
        self.wait_for_selector(selector)
        return self.evaluate(f"{_find(selector)}.{member}")

    def _call(self, method, **params):
        own = next(self._ids)
        self._connection.send(json.dumps({"id": own, "method": method, "params": params}))
        while (message := json.loads(self._connection.recv())).get("id") != own:
            if message["params"]["level"] == "error":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]


def _find(selector):
    return f"document.querySelector({json.dumps(selector)})"
