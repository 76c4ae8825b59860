"""One engine on one simulated GPU, behind an API key."""

import json
import re
import signal
import threading
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest

from testbed import api
from testbed.programs import until
from testbed.replica import LAYOUTS, ranks, write_values
from tests.engine.helpers import client, davit, greedy_texts, listening, rehearsal

pytestmark = pytest.mark.engine
KEY = "the-key-of-this-test"
CHART_FILES = Path(__file__).parents[2] / "charts/davit/files"


@pytest.fixture(scope="module")
def values(tmp_path_factory):
    args = {"dtype": "float32", "max-num-seqs": 2, "allowed-origins": ["http://app.example"]}
    own = {"vllm": {"args": args}, "shutdown": {"delaySeconds": 3}}
    return write_values(tmp_path_factory.mktemp("one"), LAYOUTS["one GPU"], own)


@pytest.fixture(scope="module")
def engine(values):
    # vLLM's development mode adds the routes that would do the most harm.
    with rehearsal(values, {"VLLM_API_KEY": KEY, "VLLM_SERVER_DEV_MODE": "1"}) as program:
        yield program


def request(path, method="GET", headers=None):
    sent = urllib.request.Request(f"http://127.0.0.1:{api.PORT}{path}", None, headers or {})
    sent.method = method
    try:
        return urllib.request.urlopen(sent, timeout=120)
    except urllib.error.HTTPError as error:
        return error


def sample(**options):
    return api.complete(8, key=KEY, prompt="Once upon a time", **options)


def test_greedy_text_is_transformers_own(engine, reference):
    assert greedy_texts(KEY) == [reference, reference]
    assert [address for address, _ in ranks(engine.output).values()] == ["127.0.0.1"]


def test_one_node_starts_no_ray_and_listens_on_loopback(engine):
    assert "raylet" not in [process.name() for process in engine.family()]
    assert listening(engine) == {"127.0.0.1"}


def test_planned_cache_tokens_are_what_the_engine_logs(engine, values):
    planned = json.loads(davit("plan", "-f", values, "-o", "json").stdout)["memory"]
    logged = engine.expect(r"KV cache size: ([\d,]+) tokens")[1]
    assert planned["kvCacheTokens"] == int(logged.replace(",", ""))


def test_a_seed_fixes_the_text_whatever_else_runs(engine):
    alone = sample(temperature=1.2, seed=1)
    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(lambda seed: sample(temperature=1.2, seed=seed), [2, 1, 3]))
    assert together[1] == alone
    assert len({*together, sample()}) == 4


@pytest.mark.parametrize("narrow", [{"top_p": 0.001}, {"top_k": 1}, {"min_p": 1.0}])
def test_the_narrowest_sampling_is_greedy(engine, narrow):
    assert sample(temperature=1.5, seed=1, **narrow) == sample()


def test_penalties_and_bias_change_the_text(engine):
    parrot = {"key": KEY, "prompt": "The cat sat. " * 6 + "The"}
    assert api.complete(2, **parrot) == " cat sat"
    assert api.complete(2, **parrot, repetition_penalty=10.0) not in (" cat sat", None)
    assert sample(logit_bias={"49": 100}) == "A" * 8


def test_every_route_but_health_and_metrics_needs_the_key(engine):
    routes = re.findall(r"Route: (\S+), Methods: ([A-Z, ]+)", engine.output)
    assert {"/invocations", "/sleep", "/docs", "/tokenize"} <= {path for path, _ in routes}
    open_paths = {
        path
        for path, methods in routes
        for method in [*re.findall(r"[A-Z]+", methods), "OPTIONS"]
        for headers in ({}, {"Authorization": f"Bearer {KEY}x"})
        if request(re.sub(r"\{.*?\}", "x", path), method, headers).status != 401
    }
    assert open_paths == {"/health", "/health_generate", "/metrics"}
    assert request("/version", headers={"Authorization": f"Bearer {KEY}"}).status == 200
    assert KEY not in engine.output


def test_a_browsers_preflight_needs_no_key(engine):
    headers = {"Origin": "http://app.example", "Access-Control-Request-Method": "POST"}
    response = request("/v1/completions", "OPTIONS", headers)
    assert (response.status, response.read()) == (200, b"OK")


def test_alerts_and_dashboard_use_names_that_are_exported(engine):
    assert api.complete(2, key=KEY)
    exported = api.get("/metrics")[1] + api.get("/metrics", api.PORT)[1]
    names = set(re.findall(r"^([\w:]+)[{ ]", exported, re.M))
    for file in ("alerts.yaml", "dashboard.json"):
        used = set(re.findall(r"\b(?:vllm:|davit_)\w+", (CHART_FILES / file).read_text()))
        assert used
        assert used <= names
    assert 'davit_phase{engine="main",phase="ready"} 1.0' in exported


def test_doctor_sees_the_running_engine(engine):
    done = davit("doctor", "--address", "127.0.0.1", env={"DAVIT_REHEARSAL": "1"})
    assert done.returncode == 0, done.stdout
    assert "main: ready, 0 restarts" in done.stdout


def test_a_full_queue_is_not_a_hang(engine):
    verdicts = set()
    with ThreadPoolExecutor(12) as pool:
        queued = [pool.submit(api.complete, 12, key=KEY, timeout=600) for _ in range(12)]
        while not all(each.done() for each in queued):
            verdicts.add(api.get("/readyz")[0])
            time.sleep(0.2)
    assert all(each.result() for each in queued)
    assert verdicts == {200}


def test_sigterm_finishes_a_stream_and_takes_no_new_request(engine):
    """Last, as it ends the engine. The engine core is paused, so the stream outlasts the checks."""
    ask = {"model": api.MODEL, "prompt": "Count: 1, 2,", "temperature": 0, "max_tokens": 60}
    stream = client(KEY).completions.create(**ask, stream=True, extra_body={"ignore_eos": True})
    chunks = [next(stream)]
    core = engine.named("VLLM::EngineCore")
    core.suspend()
    engine.process.send_signal(signal.SIGTERM)
    until(lambda: api.get("/readyz") == (503, "draining\n"), "the drain")
    engine.expect("Giving running requests")
    with pytest.raises(openai.InternalServerError, match="shutting down") as turned_away:
        client(KEY).models.list()
    assert turned_away.value.response.headers["connection"] == "close"
    threading.Timer(1, core.resume).start()
    chunks += stream
    assert chunks[-1].choices[0].finish_reason == "length"
    assert engine.process.wait(120) == 0
