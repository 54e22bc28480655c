import http.client
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import Any, NamedTuple

import pytest

from lamina.serving import server
from lamina.serving.limits import Limits
from lamina.serving.service import Service


class Answer(NamedTuple):
    status: int
    text: str
    headers: Any

    @property
    def json(self):
        assert self.status == 200, self.text
        return json.loads(self.text)

    @property
    def refusal(self):
        """The status, and the field that the error names."""
        return self.status, json.loads(self.text)["error"]["param"]


class Served:
    """A model's server on loopback, in a thread."""

    def __init__(self, stack, net, api_key=None, precision=None, **limits):
        listener, access = server.listen("127.0.0.1", 0, api_key, False)
        self.port, self.url = listener.getsockname()[1], server.url_of(listener)
        stack.enter_context(listener)
        self.service = Service(net, "tiny", Limits(**limits), precision)
        stack.callback(self.service.close)
        running = server.create_server(self.service, access)
        thread = threading.Thread(target=running.run, args=([listener],))
        thread.start()
        stack.callback(thread.join)
        stack.callback(setattr, running, "should_exit", True)

    def connect(self):
        return closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60))

    def ask(self, path, body=None, **headers):
        body = json.dumps(body) if isinstance(body, dict) else body
        headers = {"Content-Type": "application/json"} | {
            name.replace("_", "-"): value for name, value in headers.items()
        }
        with self.connect() as connection:
            connection.request("GET" if body is None else "POST", path, body, headers)
            answer = connection.getresponse()
            return Answer(answer.status, answer.read().decode(), answer.headers)

    def predict(self, inputs):
        return self.ask("/predict", {"inputs": inputs})

    def metric(self, name, **labels):
        return self.service.metrics.registry.get_sample_value(name, labels) or 0

    def wait_for(self, condition):
        while not condition():
            self.ask("/health")

    def hold(self):
        """Keeps the model busy until the event is set."""
        release = threading.Event()
        self.service.batcher._thread.submit(release.wait, 60)
        return release

    def together(self, requests):
        """The answers to requests that all wait at once, behind a copy of the first."""
        release, turns = self.hold(), self.metric("lamina_batch_examples_count")
        with ThreadPoolExecutor(1 + len(requests)) as pool:
            pool.submit(self.predict, requests[0])
            self.wait_for(lambda: self.metric("lamina_batch_examples_count") > turns)
            answers = [pool.submit(self.predict, inputs) for inputs in requests]
            waiting = self.service.batcher._waiting
            self.wait_for(lambda: len(waiting) + sum(a.done() for a in answers) == len(requests))
            release.set()
        return [answer.result() for answer in answers]


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda net, **options: Served(stack, net, **options)
