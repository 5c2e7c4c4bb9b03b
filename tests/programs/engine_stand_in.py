"""Stands in for engines that the tests cannot run: Podman, a rootless Docker, and Docker 29 with containerd's store.

It serves their API on `engine.sock`, and writes each request to `requests`. It has one container, `app`, whose
published port answers "mine". Another engine's container answers at the same address and port as `app` has inside.
"""

import json
import os
import re
import socketserver
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

is_running = os.path.exists("running")


def serve_text(address, text):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", str(len(text)))
            self.end_headers()
            self.wfile.write(text)

    server = ThreadingHTTPServer((address, 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_port


published_port, inner_port = serve_text("127.0.0.1", b"mine"), serve_text("127.0.0.77", b"another engine's")


def container():
    return {
        "Id": "c0ffee",
        "State": {"Status": "running" if is_running else "stopped", "Running": is_running, "ExitCode": 0},
        "Config": {"ExposedPorts": {f"{inner_port}/tcp": {}}},
        "NetworkSettings": {
            "Networks": {"bridge": {"IPAddress": "127.0.0.77", "IPPrefixLen": 8}},
            "Ports": {f"{inner_port}/tcp": [{"HostIp": "127.0.0.1", "HostPort": str(published_port)}]},
        },
    }


def listing():
    others = [{"Names": ["/other"], "State": "stopped"}] if os.path.exists("podman") else []
    return [*others, {"Names": ["/app"], "State": "running" if is_running else "exited"}]


def image(name):
    origin = {"Build": [{"Ref": "a-build"}]} if "built" in name else {"Pull": [{"Repository": "team/pulled"}]}
    return {"Id": "sha256:1", "RepoDigests": ["team/app@sha256:1"], "Descriptor": {"size": 1}, "Identity": origin}


class Engine(BaseHTTPRequestHandler):
    def handle_any(self):
        global is_running
        path = re.sub(r"^/v[\d.]+", "", self.path)
        with open("requests", "a") as requests:
            requests.write(f"{self.command} {path}\n")
        path = path.partition("?")[0]
        if path == "/info":
            self.reply({"SecurityOptions": ["name=seccomp,profile=builtin", "name=rootless"]})
        elif path == "/networks/bridge":
            self.reply({"IPAM": {"Config": [{"Subnet": "127.0.0.0/8"}]}, "Containers": {}})
        elif path == "/containers/json":
            self.reply(listing())
        elif path == "/containers/app/json":
            inspected = container()
            if not is_running and not os.path.exists("podman"):
                inspected["State"]["Status"] = "exited"
            self.reply(inspected)
        elif path.endswith("/stop") and os.path.exists("stuck"):
            self.reply({"message": "it does not stop"}, 500)
        elif path.endswith(("/start", "/stop")):
            is_running = path.endswith("start")
            self.reply(None, 204)
        elif path in ("/containers/app/wait", "/containers/app/logs"):
            while is_running:
                time.sleep(0.05)
            self.reply({"StatusCode": 0} if path.endswith("wait") else None)
        elif path == "/images/create":
            self.reply({"status": "pulled"})
        elif path.startswith("/images/"):
            self.reply(image(path))
        else:
            self.reply({"message": "not found"}, 404)

    do_GET = do_POST = do_DELETE = handle_any

    def reply(self, document, status=200):
        body = b"" if document is None else json.dumps(document).encode() + b"\n"
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


socketserver.ThreadingUnixStreamServer("engine.sock", Engine).serve_forever()
