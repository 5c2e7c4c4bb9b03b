"""A function that reports on itself, and misbehaves when its environment or folder says so."""

import os
import signal
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        diary("serving")
        time.sleep(float(self.path.partition("sleep=")[2] or 0))
        diary("served")
        body = " ".join(str(pid) for pid in pids).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        """Echoes the body as it arrives, and logs the start and end of the call, with its path and PID, to `calls`."""
        self.note("began")
        time.sleep(float(self.path.partition("sleep=")[2] or 0))
        left = int(self.headers["Content-Length"])
        self.send_response(200)
        self.send_header("Content-Length", str(left))
        self.end_headers()
        while left and (piece := self.rfile.read(min(left, 1 << 18))):
            left -= len(piece)
            if not left:
                self.note("ended")
            self.wfile.write(piece)

    def note(self, event):
        with open("calls", "a") as calls:
            calls.write(f"{event} {self.path} {os.getpid()}\n")

    def log_message(self, *_):
        pass


def diary(event):
    if "DIARY" in os.environ:
        with open("diary", "a") as file:
            file.write(f"{event} {os.getpid()} {time.time()}\n")


def tidy_up(*_):
    if "QUICK_STOP" in os.environ:
        diary("ended")
        os._exit(0)
    time.sleep(0.3)
    print("tidied up")
    sys.exit(0)


if os.path.exists("broken"):
    print("cannot find its settings", file=sys.stderr)
    sys.exit(7)
pids = [os.getpid()]
if "STUBBORN" in os.environ:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    pids += [subprocess.Popen(["sleep", "600"], start_new_session=escapes).pid for escapes in (False, True)]
else:
    signal.signal(signal.SIGTERM, tidy_up)
time.sleep(float(os.environ.get("START_SECONDS", 0)))
if "KEY" in os.environ:
    print("my key is", os.environ["KEY"])
server = ThreadingHTTPServer
if "KEEP_ALIVE" in os.environ:
    Handler.protocol_version, Handler.disable_nagle_algorithm = "HTTP/1.1", True
if "ONE_CONNECTION" in os.environ:
    server, Handler.protocol_version = HTTPServer, "HTTP/1.1"
listening = server(("127.0.0.1", int(os.environ["PORT"])), Handler)
diary("ready")
listening.serve_forever()
