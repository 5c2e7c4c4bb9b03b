"""A function for Preheat: any program that serves HTTP on $PORT will do."""

import os
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# This delay stands in for what makes real services slow to start: imports, connections, loading a model.
START_SECONDS = 1.5


class Hello(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        body = f"Hello from process {os.getpid()}\n".encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/plain")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    time.sleep(START_SECONDS)
    ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Hello).serve_forever()
