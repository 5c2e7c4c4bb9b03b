"""Opens a Streamlit app, leaves the tab until the app has slept for a while, and then uses it again."""

import sys
import time
import urllib.request

from chromium import PATIENCE_SECONDS, open_page

HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))
# This is longer than the time between two of the gateway's own heartbeats.
AWAY_SECONDS = 25
gateway = sys.argv[1]


def is_asleep():
    lines = HTTP.open(f"{gateway}/metrics").read().decode().splitlines()
    return all(line.endswith(" 0") for line in lines if line.startswith("preheat_instances{"))


with open_page("app.localhost") as page:
    page.visit(gateway.replace("127.0.0.1", "app.localhost"))
    page.wait_for("document.querySelector('input[type=checkbox]')")
    assert not is_asleep()
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not is_asleep():
        assert time.monotonic() < deadline, "the open tab keeps the app awake"
        time.sleep(0.2)
    for _ in range(AWAY_SECONDS):
        time.sleep(1)
        assert is_asleep(), "the open tab has woken the app"
    assert "Hello" in page.evaluate("document.body.innerText")
    page.evaluate("document.querySelector('input[type=checkbox]').click()")
    page.wait_for("document.body.innerText.includes('Here is more')")
