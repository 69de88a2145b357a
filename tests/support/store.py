"""moto's S3 server on loopback, behind a switch that answers some requests with 503."""

import logging
import random
import threading
from contextlib import contextmanager

from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

SLOW_DOWN = b"<Error><Code>SlowDown</Code><Message>Please reduce your request rate.</Message></Error>"


class Store:
    def __init__(self):
        self.application, self.random = DomainDispatcherApplication(create_backend_app), random.Random(0)
        self.failing, self.failed, self.one_at_a_time = 0.0, 0, threading.Lock()

    def __call__(self, request, respond):
        if self.random.random() < self.failing:
            self.failed += 1
            respond("503 Slow Down", [("Content-Type", "application/xml")])
            return [SLOW_DOWN]
        with self.one_at_a_time:
            return list(self.application(request, respond))


@contextmanager
def serving():
    """The store, and the environment that points clients at it and at nothing else."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    store = Store()
    server = make_server("127.0.0.1", 0, store, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    store.environment = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.port}",
        "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{server.port}",
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    try:
        yield store
    finally:
        server.shutdown()
