"""A guard's status route, for answers that a healthy guard would not give."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextlib.contextmanager
def fake_guard(**changes):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.authorization = self.headers["Authorization"]
            server.requests += 1
            is_refused = server.token and server.authorization != f"Bearer {server.token}"
            found = server.code if self.path == server.path else 404
            self.send_response(401 if is_refused else found)
            self.end_headers()
            self.wfile.write(json.dumps(server.status).encode())

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.status = {"state": "normal", "interval_s": 10.0, "age_s": 0.1, "hottest_c": 60} | changes
    server.token, server.code, server.path = None, 200, "/api/v1/guard"
    server.requests = 0
    server.url = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()
