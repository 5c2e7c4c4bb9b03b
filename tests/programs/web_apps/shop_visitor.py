"""Opens a deep link of a sleeping shop in Chromium, with and without scripts, and then reads the dashboard.

Usage: shop_visitor.py GATEWAY_URL DASHBOARD_URL DATABASE_FUNCTION

If PREHEAT_SCREENSHOTS names a folder, it gets a picture of each page, wide and narrow, light and dark.
"""

import os
import sys
import time
from pathlib import Path

from chromium import open_page

gateway, dashboard, database = sys.argv[1:]
origin = gateway.replace("127.0.0.1", "shop.localhost")
TEXT = "(document.body?.innerText ?? '')"


def photograph(page, name, height):
    if folder := os.environ.get("PREHEAT_SCREENSHOTS"):
        for width, scheme in ((1200, "light"), (1200, "dark"), (380, "light"), (380, "dark")):
            page.resize(width, height)
            page.prefer(scheme)
            Path(folder, f"{name}-{width}-{scheme}.png").write_bytes(page.screenshot())


with open_page("shop.localhost") as plain, open_page("shop.localhost") as scripted:
    plain.call("Emulation.setScriptExecutionDisabled", value=True)
    links = {plain: f"{origin}/orders/7/?currency=EUR", scripted: f"{origin}/orders/7/?currency=EUR#total"}
    for page, link in links.items():
        page.visit(link)
        assert "shop is waking up" in page.evaluate(TEXT), page.evaluate(TEXT)
        answer = next(e["response"] for e in page.events("Network.responseReceived") if e["type"] == "Document")
        assert answer["status"] == 503
        print(f"the waiting page came in {answer['timing']['receiveHeadersEnd'] - answer['timing']['sendEnd']:.0f} ms")
    photograph(scripted, "waiting", 500)
    for page, link in links.items():
        page.wait_for(f"{TEXT}.includes('Order 7 costs 42 in EUR')")
        assert page.evaluate("location.href") == link
        urls = [event["request"]["url"] for event in page.events("Network.requestWillBeSent")]
        assert all(url.startswith((origin, "data:")) for url in urls), urls

with open_page("127.0.0.1") as page:
    page.visit(dashboard)
    page.wait_for("document.querySelectorAll('#functions tbody tr').length === 2")
    photograph(page, "overview", 900)
    for name, cause in (("shop", "GET /orders/7/ from 127.0.0.1 (Mozilla/"), (database, "shop, which depends on it")):
        page.evaluate(f"location.hash = '#/function/{name}'")
        page.wait_for(f"document.querySelector('#state')?.innerText.includes('{cause}')")
        page.wait_for("document.querySelector('#week .heat i:not(.unwatched)')")
        time.sleep(0.2)
        photograph(page, "app" if name == "shop" else "database", 2000)
