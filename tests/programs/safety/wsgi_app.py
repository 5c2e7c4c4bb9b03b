"""A WSGI app for gunicorn, with those paths of plain_app.py that need no low-level access."""


def app(environ, start_response):
    status, body = "200 OK", b"unread"
    if environ["PATH_INFO"] == "/echo":
        body = environ["QUERY_STRING"].encode() + environ["wsgi.input"].read()
    elif environ["PATH_INFO"] == "/refuse":
        status, body = "401 Unauthorized", b"refused"
    elif environ["PATH_INFO"] == "/raise":
        raise RuntimeError("on purpose")
    start_response(status, [("Content-Length", str(len(body)))])
    return [body]
