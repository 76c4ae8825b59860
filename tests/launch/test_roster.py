import time

import pytest

from davit.launch.protocol import Orders, Report, credential
from davit.launch.roster import Roster
from davit.launch.supervisor import backoff


def report(address, pools=("a",), process="1", **more):
    same = {"software": "s", "settings": {"model": "m"}}
    return Report(address=address, pools=list(pools), process=process, **same | more)


@pytest.fixture
def roster():
    roster = Roster(report("head"), "token", {"a": (1, 8), "b": (1, 4)}, patience=10)
    roster.orders = Orders(generation="g")
    return roster


def join(roster, *args, **more):
    body = report(*args, **more).model_dump_json().encode()
    return Orders.model_validate_json(roster.on_join(credential("token"), body)[1])


def test_nodes_fill_the_pools_that_they_fit_and_the_rest_are_spares(roster):
    assert [join(roster, name, "ab").gpus for name in "xyxy"] == [8, 4, 8, 4]
    spare = join(roster, "z", "ab")
    assert (spare.generation, "spare" in spare.note) == (None, True)
    join(roster, "x", gone=True)
    assert join(roster, "z", "ab").gpus == 8


def test_a_silent_node_loses_its_seat(roster, monkeypatch):
    join(roster, "x")
    later = time.monotonic() + 11
    monkeypatch.setattr(time, "monotonic", lambda: later)
    assert roster.members() == {}
    assert join(roster, "y").generation == "g"


def test_a_restarted_node_takes_its_own_seat_at_once(roster):
    join(roster, "x")
    assert join(roster, "x", process="2").generation == "g"
    join(roster, "x", process="1", gone=True)
    assert roster.members()["x"].report.process == "2"


def test_every_difference_is_refused_at_once_and_remembered(roster):
    orders = join(roster, "head", software="other", settings={"model": "other"})
    assert [fault[0] for fault in orders.refusal] == ["software", "model", "--address"]
    assert roster.members() == {}
    assert "model differs" in roster.complaints()[0]


def test_only_the_token_gets_in(roster):
    body = report("x").model_dump_json().encode()
    assert [roster.on_join(offer, body)[0] for offer in ("", "Bearer token", "é")] == [401] * 3
    assert roster.on_join(credential("token"), b"[]")[0] == 400
    assert roster.members() == {}


def test_a_stopping_head_does_not_send_a_newcomer_away(roster):
    join(roster, "x")
    roster.orders = Orders(ending="stopped")
    assert (join(roster, "x").ending, join(roster, "y", "b").ending) == ("stopped", None)


def test_restarts_back_off_to_a_minute():
    assert [backoff(count) for count in (0, 1, 2, 3, 7, 500)] == [0, 1, 2, 4, 60, 60]
