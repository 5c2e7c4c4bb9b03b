"""Stands in for a model server. It listens while it loads, holds memory, and has a sleep mode like vLLM's."""

import hashlib
import json
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

weights = []


def load():
    weights.append(b"w" * (int(os.environ.get("HOLD_MB", 1)) << 20))


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.answer(200 if loaded.is_set() else 503, {})

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = self.path.partition("?")[0].strip("/")
        if os.path.exists(f"{request}-hangs"):
            time.sleep(600)
        if os.path.exists(f"{request}-fails"):
            return self.answer(500, {})
        if request == "sleep":
            weights.clear()
        elif request == "wake_up":
            load()
        elif not weights:
            return self.answer(500, {"error": "called while loading or asleep"})
        seen = {"path": self.path, "sha256": hashlib.sha256(body).hexdigest(), "key": self.headers["Authorization"]}
        self.answer(200, {"name": os.environ.get("NAME"), "pid": os.getpid(), **seen})

    def answer(self, status, value):
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


loaded = threading.Event()
threading.Timer(float(os.environ.get("LOAD_SECONDS", 0)), lambda: (load(), loaded.set())).start()
ThreadingHTTPServer.request_queue_size = 64
ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
