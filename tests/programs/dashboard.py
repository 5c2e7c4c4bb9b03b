"""Uses the dashboard in Chromium as an operator would, by keyboard alone.

Usage: dashboard.py URL_WITH_TOKEN FUNCTION LOG_TEXT [SCREENSHOT_FOLDER]

There must be more than 50 functions. FUNCTION must have had calls, a cold start and decisions within the last
60 slots, and have printed LOG_TEXT.
"""

import json
import sys
import time
from pathlib import Path
from urllib.parse import unquote, urlsplit

from chromium import open_page

WIDTH, HEIGHT = 1200, 1100
PAGE_SIZE = 50
ROWS = "document.querySelectorAll('#functions tbody tr').length"
RECORD_VIOLATIONS = "addEventListener('securitypolicyviolation', (e) => console.error('CSP', e.violatedDirective))"


def find(selector):
    return f"document.querySelector({json.dumps(selector)})"


def text_of(selector):
    return f"({find(selector)}?.textContent ?? '')"


def has_focus(selector):
    return f"document.activeElement.matches({json.dumps(selector)})"


def tab_until(page, condition):
    for _ in range(3 * PAGE_SIZE):
        page.press("Tab")
        if page.evaluate(condition):
            outline = page.evaluate("getComputedStyle(document.activeElement).outlineStyle")
            assert outline != "none", f"the focus is not visible where {condition}"
            return
    raise AssertionError(f"Tab never leads to where {condition}")


def check_login(page, origin):
    page.visit(f"{origin}/")
    page.wait_for(f"{find('#login')}.checkVisibility() && {has_focus('#token')}")
    assert "preheat dashboard" in page.evaluate(text_of("#login"))
    page.type("wrong")
    page.press("Enter")
    page.wait_for(f"{text_of('#refusal')} && {has_focus('#token')}")
    assert page.evaluate(ROWS) == 0


def check_overview(page, url):
    began = time.monotonic()
    page.visit(url)
    page.wait_for(f"{ROWS} && {find('#summary .tile')}")
    print(f"the overview showed in {1000 * (time.monotonic() - began):.0f} ms")
    assert page.evaluate("location.hash") == "#/", "the token is still in the address"
    token = unquote(url.partition("#token=")[2])
    assert token in page.evaluate("Object.values(sessionStorage)")
    assert not page.evaluate(f"{find('#login')}.checkVisibility()")
    assert page.evaluate(ROWS) == PAGE_SIZE
    page.wait_for(text_of("#models"))


def check_paging(page):
    first = page.evaluate(text_of("#functions a"))
    tab_until(page, "document.activeElement.textContent === 'Next'")
    page.press("Enter")
    page.wait_for(f"{text_of('#position')}.startsWith('{PAGE_SIZE + 1}')")
    assert 0 < page.evaluate(ROWS) <= PAGE_SIZE
    assert page.evaluate(text_of("#functions a")) != first


def open_function(page, name):
    page.press("/")
    assert page.evaluate(has_focus("input[type=search]"))
    page.type(name)
    quoted, names = json.dumps(name), "[...document.querySelectorAll('#functions a')].map((link) => link.textContent)"
    page.wait_for(f"{names}.includes({quoted}) && {names}.every((name) => name.includes({quoted}))")
    tab_until(page, f"{has_focus('a')} && document.activeElement.textContent === {quoted}")
    page.press("Enter")
    page.wait_for(f"{text_of('#page h1')} === {quoted} && {find('#summary .facts')}")


def move_along_timeline(page, key):
    """Presses the key, and returns the time of the newly selected slot once its reason has loaded."""
    page.press(key)
    page.wait_for(f"{find('#reason')}.ariaBusy === 'false' && {text_of('#reason')}")
    assert not page.evaluate(f"Boolean({find('#reason .bad')})"), page.evaluate(text_of("#reason"))
    return page.evaluate(f"{find('#timeline')}.ariaValueText")


def check_timeline(page):
    page.wait_for(find("#timeline .demand"))
    tab_until(page, has_focus("#timeline"))
    oldest, newest = move_along_timeline(page, "Home"), move_along_timeline(page, "End")
    assert oldest != newest
    assert move_along_timeline(page, "ArrowLeft") != newest
    assert move_along_timeline(page, "ArrowRight") == newest
    for _ in range(60):
        selected = move_along_timeline(page, "ArrowLeft")
        if page.evaluate(text_of("#reason dd")):
            break
    else:
        raise AssertionError(f"no slot has a reason: {page.evaluate(text_of('#reason'))}")
    return selected


def check_refresh_disturbs_nothing(page, selected):
    page.resize(WIDTH, HEIGHT // 2)
    page.evaluate("scrollTo(0, 40)")
    page.wait_for(f"{text_of('#updated')} !== {json.dumps(page.evaluate(text_of('#updated')))}")
    assert page.evaluate(has_focus("#timeline"))
    assert page.evaluate("scrollY") > 0
    # After midnight, the label also shows the day.
    assert page.evaluate(f"{find('#timeline')}.ariaValueText").endswith(selected)


def check_longer_range(page):
    """Checks the series in a longer range, since on a slow machine the calls are too old for the shortest one."""
    tab_until(page, has_focus(".ranges input"))
    page.press("ArrowRight")
    page.wait_for(f"{find('#timeline')}.ariaValueMax === '359'")
    page.wait_for(f"{find('#timeline .demand')}.getAttribute('d') && {find('#timeline .cold-start')}")


def check_calls_and_logs(page, log_text):
    page.wait_for(find("#calls tbody tr"))
    page.wait_for(f"{text_of('#logs')}.includes({json.dumps(log_text)})")
    assert page.evaluate("document.querySelectorAll('#logs samp *, img, body script').length") == 0


def check_looks(page, name, folder):
    """Nothing may stick out of a phone's screen, and the two colour schemes must differ."""
    page.resize(360, HEIGHT)
    page.wait_for("document.documentElement.scrollWidth <= innerWidth")
    page.resize(WIDTH, HEIGHT)
    page.evaluate("scrollTo(0, 0)")
    colours = []
    for scheme in ("dark", "light"):
        page.prefer(scheme)
        page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
        style = f"getComputedStyle({find('#page .card')})"
        colours.append(page.evaluate(f"[{style}.color, {style}.backgroundColor]"))
        if folder:
            (folder / f"{name}-{scheme}.png").write_bytes(page.screenshot())
    assert all(dark != light for dark, light in zip(*colours)), colours


def check_placements(page):
    tab_until(page, has_focus("a[href='#/placements']"))
    page.press("Enter")
    page.wait_for(f"location.hash === '#/placements' && {text_of('#placements')}")


def check_nothing_went_wrong(page, origin):
    assert not page.evaluate(text_of("#failure")), page.evaluate(text_of("#failure"))
    urls = [event["request"]["url"] for event in page.events("Network.requestWillBeSent")]
    foreign = [url for url in urls if not url.startswith((f"{origin}/", "data:"))]
    assert urls and not foreign, foreign
    problems = page.events("Runtime.exceptionThrown")
    problems += [event for event in page.events("Runtime.consoleAPICalled") if event["type"] == "error"]
    problems += [event for event in page.events("Log.entryAdded") if event["entry"]["source"] == "security"]
    assert not problems, problems


def main(url, function, log_text, folder=None):
    address = urlsplit(url)
    origin = f"{address.scheme}://{address.netloc}"
    if folder:
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
    with open_page(address.hostname) as page:
        page.call("Page.addScriptToEvaluateOnNewDocument", source=RECORD_VIOLATIONS)
        page.resize(WIDTH, HEIGHT)
        check_login(page, origin)
        check_overview(page, url)
        check_looks(page, "overview", folder)
        check_paging(page)
        open_function(page, function)
        selected = check_timeline(page)
        check_calls_and_logs(page, log_text)
        check_looks(page, "function", folder)
        check_refresh_disturbs_nothing(page, selected)
        check_longer_range(page)
        check_placements(page)
        check_nothing_went_wrong(page, origin)


if __name__ == "__main__":
    if len(sys.argv) not in (4, 5):
        sys.exit(__doc__)
    main(*sys.argv[1:])
