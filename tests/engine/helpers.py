import contextlib
import os
import subprocess

import openai
import psutil

from testbed.api import MODEL, PORT
from testbed.programs import PATIENCE, Census, Program
from testbed.replica import DAVIT

# Longer than one block of the cache, so that paging counts.
PROMPT = "A davit is the crane that lowers a boat from a ship into the sea. " * 4 + "Sailors say"
TOKENS = 20


def client(key="none", port=PORT):
    return openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key=key, max_retries=0)


def greedy_texts(key="none", port=PORT, model=MODEL):
    """Whole, and streamed."""
    ask = {"model": model, "prompt": PROMPT, "temperature": 0, "max_tokens": TOKENS}
    completions = client(key, port).completions
    chunks = [chunk.choices[0].text for chunk in completions.create(**ask, stream=True)]
    assert len(chunks) > 1
    return [completions.create(**ask).choices[0].text, "".join(chunks)]


def davit(*arguments, env=None):
    """Runs to its end, and must leave no traceback of Davit's and no process."""
    census = Census()
    argv, env = [*DAVIT, *map(str, arguments)], os.environ | (env or {})
    done = subprocess.run(argv, env=env, capture_output=True, text=True, timeout=PATIENCE)
    assert "davit/cli.py" not in done.stderr
    assert census.newcomers() == []
    return done


@contextlib.contextmanager
def rehearsal(values, env=None):
    census = Census()
    argv = [*DAVIT, "rehearse", "-v", "-f", str(values)]
    program = Program(argv, env or {}, values.with_name("rehearsal.log"))
    try:
        program.expect("Press Ctrl-C")
        yield program
    finally:
        status = program.stop()
    assert status == 0
    assert census.newcomers() == []


def listening(program):
    """Every address on which the program's processes take connections."""
    pids = {process.pid for process in program.family()}
    sockets = [each for each in psutil.net_connections("tcp") if each.pid in pids]
    return {each.laddr.ip.removeprefix("::ffff:") for each in sockets if each.status == "LISTEN"}
