"""Clients of a model."""

import http.client
import json
import threading
from contextlib import closing

from tests.cluster.hub import MODEL

KEY = "the-test-clusters-api-key"
TOKENS = 12


def post(connection, key=KEY, **more):
    request = {"model": MODEL, "prompt": "The capital of France is", "temperature": 0, **more}
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {key}"}
    connection.request("POST", "/v1/completions", json.dumps(request), headers)
    response = connection.getresponse()
    return response.status, response.read().decode()


def complete(host, **more):
    with closing(http.client.HTTPConnection(host, 8000, timeout=120)) as connection:
        return post(connection, **{"max_tokens": 4, **more})


def longest_answer(host):
    """Up to 16 tokens."""
    return json.loads(complete(host, max_tokens=16, ignore_eos=True)[1])["usage"][
        "completion_tokens"
    ]


class Traffic:
    """Two clients that stream without retrying: one keeps its connection, the other does not."""

    def __init__(self, host):
        self.host, self.answered, self.lost = host, 0, []
        self._stop = threading.Event()
        self._clients = [threading.Thread(target=self._client, args=(k,)) for k in (True, False)]

    def __enter__(self):
        for client in self._clients:
            client.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        for client in self._clients:
            client.join()
        print(f"\n{self.answered} streams answered, {len(self.lost)} lost")

    def _client(self, keep_alive):
        connection = http.client.HTTPConnection(self.host, 8000, timeout=120)
        options = {"stream": True, "stream_options": {"include_usage": True}, "ignore_eos": True}
        for _ in range(10_000):
            try:
                status, body = post(connection, max_tokens=TOKENS, **options)
                *_, usage, last = body.removesuffix("\n\n").split("\n\n")
                tokens = json.loads(usage.removeprefix("data:"))["usage"]["completion_tokens"]
                assert (status, tokens, last) == (200, TOKENS, "data: [DONE]"), body
                self.answered += 1
            except Exception as error:
                self.lost.append(repr(error))
                connection.close()
            if not keep_alive:
                connection.close()
            if self._stop.wait(0.5):
                break
        connection.close()
