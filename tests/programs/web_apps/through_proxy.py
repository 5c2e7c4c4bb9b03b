"""Visits echo_app.py through a proxy, from the address 127.0.0.2. Usage: through_proxy.py PORT CERTIFICATE"""

import base64
import socket
import ssl
import sys
import time
from http.client import HTTPResponse

port, certificate = sys.argv[1:]
TLS = ssl.create_default_context(cafile=certificate)
LOGIN = "Authorization: Basic " + base64.b64encode(b"me:sesame").decode()


def ask(path, *headers, host="app.example.com"):
    plain = socket.create_connection(("127.0.0.1", int(port)), timeout=30, source_address=("127.0.0.2", 0))
    connection = TLS.wrap_socket(plain, server_hostname="app.example.com")
    connection.sendall("\r\n".join([f"GET {path} HTTP/1.1", f"Host: {host}", *headers, "", ""]).encode())
    response = HTTPResponse(connection)
    response.begin()
    return response, connection


def until(status, *request):
    for _ in range(300):
        try:
            if (response := ask(*request)[0]).status == status:
                return response
        except OSError:
            pass
        time.sleep(0.2)
    raise AssertionError(f"never answered with {status}")


until(401, "/")
forged = ("X-Forwarded-For: 203.0.113.9", "X-Forwarded-Proto: gopher", "Forwarded: for=203.0.113.9")
page = ("/deep?x=1", LOGIN, "Accept: text/html", *forged)
waiting = ask(*page)[0]
assert (waiting.status, waiting.getheader("Refresh")) == (503, "1") and b"waking up" in waiting.read()
assert (seen := until(200, *page).read()) == b"/deep?x=1 https 127.0.0.2, 127.0.0.1 None None 1", seen
assert ask("/events", LOGIN)[0].read(11) == b"data: first"
upgraded, connection = ask("/socket", LOGIN, "Upgrade: websocket", "Connection: Upgrade")
connection.sendall(b"\x89\x80mask")
assert (upgraded.status, connection.recv(6)) == (101, b"\x89\x80mask")
for host in ("app.example.com", "localhost"):
    assert b"preheat_" not in ask("/metrics", LOGIN, host=host)[0].read(), host
