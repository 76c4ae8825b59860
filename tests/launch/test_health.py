"""The verdict on an engine, also on releases without /health_generate."""

from types import SimpleNamespace

import pytest

from davit.launch.health import Health


class Server:
    engine = SimpleNamespace(served_name="m")

    def __init__(self, **routes):
        self.routes, self.asked = {"health": (200, b"")} | routes, []

    def ask(self, path, body=None, timeout=0):
        self.asked.append(name := path.partition("?")[0].rpartition("/")[2])
        if (answer := self.routes.get(name, (404, b""))) is None:
            raise TimeoutError
        return answer


def metrics(*ranks):
    lines = [
        f'vllm:{name}{{engine="{rank}",model_name="m"}} {value}.0'
        for rank, values in enumerate(ranks)
        for name, value in zip(
            ("num_requests_running", "generation_tokens_total"), values, strict=True
        )
    ]
    return 200, "\n".join(lines).encode()


@pytest.mark.parametrize(
    ("answer", "verdict"),
    [
        ((200, b""), "good"),
        ((503, b'{"reason":"engine_dead"}'), "dead"),
        ((503, b'{"reason":"sleeping"}'), "asleep"),
        ((503, b'{"reason":"probe_timeout"}'), "silent"),
        ((503, b'{"reason":"probe_failed"}'), "failing"),
        (None, "silent"),
    ],
)
def test_vllms_own_probe(answer, verdict):
    assert Health(Server(health_generate=answer)).probe() == verdict


def test_an_older_busy_engine_is_judged_by_each_ranks_tokens():
    server = Server(metrics=metrics((9, 10), (9, 10)), completions=None)
    health = Health(server)
    assert health.probe() == "good"
    server.routes["metrics"] = metrics((9, 20), (9, 20))
    assert health.probe() == "good"
    server.routes["metrics"] = metrics((9, 30), (9, 20))
    assert health.probe() == "silent"
    assert "completions" not in server.asked


@pytest.mark.parametrize(
    ("answer", "verdict"), [((200, b""), "good"), ((500, b""), "failing"), (None, "silent")]
)
def test_an_older_idle_engine_is_asked_for_a_token(answer, verdict):
    assert Health(Server(metrics=metrics((0, 5)), completions=answer)).probe() == verdict
