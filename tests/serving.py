"""An HTTP server of a test's own, on loopback."""

import threading
from contextlib import contextmanager
from http.server import HTTPServer


@contextmanager
def serving(handler):
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
