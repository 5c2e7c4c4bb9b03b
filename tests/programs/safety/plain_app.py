"""An app on Python's own server, whose paths and variables each stand for one way in which real apps behave."""

import os
import select
import signal
import sys
import threading
import time
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer, ThreadingHTTPServer
from urllib.parse import unquote

FAULT = os.environ.get("FAULT")


def note(event):
    with open("notes", "a") as notes:
        notes.write(f"{event} {time.time()}\n")


def crash():
    note("crashed")
    os._exit(9)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    drops_next = False

    def handle_any(self):
        path, _, self.query = self.path.partition("?")
        if FAULT == "each-call":
            crash()
        elif FAULT == "half-replies":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf")
            self.close_connection = True
        elif self.drops_next:
            note(f"dropped {self.command}")
            self.close_connection = True
        elif self.headers["Host"] != os.environ.get("ONLY_HOST", self.headers["Host"]):
            self.reply("unknown host", 400)
        else:
            getattr(self, "on_" + path.strip("/"), self.on_path)()

    do_GET = do_POST = do_OPTIONS = handle_any

    def reply(self, body, status=200):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def on_path(self):
        self.reply(self.path)

    def on_echo(self):
        self.reply(self.query + self.rfile.read(int(self.headers["Content-Length"] or 0)).decode())

    def on_headers(self):
        self.reply(str(self.headers).lower())

    def on_env(self):
        self.reply(str(dict(os.environ)))

    def on_pid(self):
        time.sleep(float(self.query or 0))
        self.reply(str(os.getpid()))

    def on_unread(self):
        self.reply("unread")

    def on_refuse(self):
        self.reply("refused", 401)

    def on_raise(self):
        """Closes the connection a moment after a reply that promised to keep it open, as uvicorn does."""
        self.reply("raised", 500)
        time.sleep(0.005)
        self.close_connection = True

    def on_die(self):
        crash()

    def on_drop_next(self):
        """Drops the next request, as if the keep-alive timeout ran out just when it arrived."""
        self.drops_next = True
        self.reply("")

    def on_watch(self):
        note("watching")
        if select.select([self.connection], [], [], 20)[0]:
            note("left")
        self.close_connection = True

    def on_work(self):
        note("began")
        time.sleep(float(self.query))
        note("ended")
        self.reply("")

    def on_stream(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 40\r\n\r\n")
        note("streaming")
        for _ in range(40):
            self.wfile.write(b"x")
            time.sleep(0.1)

    def on_loop(self):
        note("looped")
        again = urllib.request.Request(unquote(self.query) + self.path, headers=dict(self.headers))
        try:
            self.reply("", urllib.request.build_opener(urllib.request.ProxyHandler({})).open(again).status)
        except urllib.error.HTTPError as error:
            self.reply("", error.code)

    def on_raw(self):
        self.wfile.write(unquote(self.query).encode())
        self.close_connection = True

    def log_message(self, *_):
        pass


class Server(HTTPServer if "SINGLE_THREAD" in os.environ else ThreadingHTTPServer):
    request_queue_size = 1024

    def handle_error(self, *_):
        """Ignores errors, since the tests' callers hang up on purpose."""


def save_and_exit(*_):
    time.sleep(float(os.environ.get("SAVE_SECONDS", 0)))
    note("saved")
    sys.exit(0)


signal.signal(signal.SIGTERM, save_and_exit)
if FAULT == "at-once":
    sys.exit(9)
if FAULT:
    note("listening")
server = Server(("127.0.0.1", int(os.environ["PORT"])), Handler)
if FAULT == "after-listening":
    threading.Timer(0.05, crash).start()
server.serve_forever()
