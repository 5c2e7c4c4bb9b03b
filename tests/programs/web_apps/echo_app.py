"""A slow-starting app that shows its forwarding headers, has an endless event stream, and accepts an upgrade."""

import os
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.close_connection = True
        if self.headers["Upgrade"]:
            self.wfile.write(b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n")
            self.wfile.write(self.rfile.read(6))
        elif self.path == "/events":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: first\n\n")
            self.rfile.read(1)
        else:
            names = ("X-Forwarded-Proto", "X-Forwarded-For", "Forwarded", "Authorization", "X-Preheat-Hosts-Only")
            seen = " ".join(str(self.headers[name]) for name in names)
            self.wfile.write(f"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{self.path} {seen}".encode())


time.sleep(2)
ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
