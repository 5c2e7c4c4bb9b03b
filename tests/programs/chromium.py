"""Drives one page of the real Chromium over its DevTools pipe."""

import base64
import contextlib
import json
import os
import select
import signal
import subprocess
import tempfile
import time

PATIENCE_SECONDS = 60
KEY_CODES = {"Tab": 9, "Enter": 13, "End": 35, "Home": 36, "ArrowLeft": 37, "ArrowRight": 39}


@contextlib.contextmanager
def open_page(host):
    """Opens a blank page in a fresh browser, which can reach only `host`."""
    with tempfile.TemporaryDirectory(prefix="preheat-chromium-") as profile, tempfile.TemporaryFile() as log:
        flags = [
            "--headless",
            "--no-sandbox",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-dev-shm-usage",
            "--disable-gpu",
            "--hide-scrollbars",
            "--no-first-run",
            "--no-proxy-server",
            f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {host}",
            f"--user-data-dir={profile}",
            "--remote-debugging-pipe",
        ]
        # Chromium reads commands from descriptor 3 and answers on 4, which Popen cannot number.
        command = ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 </dev/null >&2', "sh", *flags]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
        with subprocess.Popen(command, start_new_session=True, **pipes) as browser:
            try:
                yield Page(browser, log)
            finally:
                stop(browser)


def stop(browser):
    """Closes the pipe, which asks the browser to quit, and then kills what is left of its process group."""
    with contextlib.suppress(BrokenPipeError, subprocess.TimeoutExpired):
        browser.stdin.close()
        browser.wait(10)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(browser.pid, signal.SIGKILL)


class Page:
    def __init__(self, browser, log):
        self._browser, self._log = browser, log
        self._unread, self._last_id, self._session, self._events = b"", 0, {}, []
        target = self.call("Target.createTarget", url="about:blank")["targetId"]
        self._session = self.call("Target.attachToTarget", targetId=target, flatten=True)
        for domain in ("Page", "Runtime", "Network", "Log"):
            self.call(f"{domain}.enable")
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)

    def call(self, method, **params):
        """Sends a DevTools command and returns its result. Events that come meanwhile are kept."""
        self._last_id += 1
        command = {"id": self._last_id, "method": method, "params": params, **self._session}
        self._browser.stdin.write(json.dumps(command).encode() + b"\0")
        self._browser.stdin.flush()
        while (message := self._receive()).get("id") != self._last_id:
            self._events.append(message)
        if "error" in message:
            raise RuntimeError(f"{method}: {message['error']}")
        return message["result"]

    def _receive(self):
        pipe = self._browser.stdout.fileno()
        while b"\0" not in self._unread:
            piece = select.select([pipe], [], [], PATIENCE_SECONDS)[0] and os.read(pipe, 1 << 20)
            if not piece:
                self._log.seek(0)
                raise RuntimeError(f"chromium does not answer:\n{self._log.read().decode(errors='replace')}")
            self._unread += piece
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)

    def events(self, method):
        """Returns the parameters of every event with this method so far."""
        return [event["params"] for event in self._events if event.get("method") == method]

    def visit(self, url):
        """Loads `url` afresh, even where only its fragment is new."""
        for address in ("about:blank", url):
            loads = len(self.events("Page.loadEventFired"))
            error = self.call("Page.navigate", url=address).get("errorText")
            assert not error, f"cannot load the page: {error}"
            while len(self.events("Page.loadEventFired")) == loads:
                self._events.append(self._receive())

    def evaluate(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        if "exceptionDetails" in answer:
            raise RuntimeError(f"{expression}: {answer['result'].get('description')}")
        return answer["result"].get("value")

    def wait_for(self, expression):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not self._holds(expression):
            if time.monotonic() > deadline:
                raise AssertionError(f"never true: {expression}\n{self.evaluate('document.body.innerText')[:3000]}")
            time.sleep(0.02)

    def _holds(self, expression):
        try:
            return self.evaluate(f"Boolean({expression})")
        except RuntimeError as error:
            # A page that reloads itself may do so in the middle of the question.
            if "navigated" not in str(error) and "context" not in str(error):
                raise
            return False

    def press(self, key):
        """Presses one of `KEY_CODES`, or the key of a character."""
        text = {"Enter": "\r"}.get(key, "") if key in KEY_CODES else key
        event = {"key": key, "windowsVirtualKeyCode": KEY_CODES.get(key, 0)}
        self.call("Input.dispatchKeyEvent", type="keyDown", text=text, **event)
        self.call("Input.dispatchKeyEvent", type="keyUp", **event)

    def type(self, text):
        for character in text:
            self.press(character)

    def resize(self, width, height):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)

    def prefer(self, scheme):
        self.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])

    def screenshot(self):
        """Returns a PNG of what the window shows."""
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])
