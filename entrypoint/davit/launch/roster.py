"""The head's list of joiners: whom it admits, to which pool, and who has gone silent."""

from __future__ import annotations

import hmac
import threading
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import astuple, dataclass

from pydantic import ValidationError

from davit.errors import Fault
from davit.launch.protocol import WRONG_TOKEN, Orders, Report, credential
from davit.launch.status import Answer

MOST_COMPLAINTS = 5


@dataclass(frozen=True)
class Member:
    report: Report
    pool: str
    seen: float


class Roster:
    def __init__(
        self, head: Report, token: str, seats: Mapping[str, tuple[int, int]], patience: float
    ) -> None:
        """`seats` has, for each pool, the joiners that it takes and their GPUs."""
        self.orders = Orders()
        self._head, self._credential = head, credential(token)
        self._seats, self._patience = seats, patience
        self._members: dict[str, Member] = {}
        self._complaints: dict[str, str] = {}
        self._lock = threading.Lock()

    def members(self) -> dict[str, Member]:
        """By address; only those that were heard from lately."""
        with self._lock:
            return self._heard()

    def _heard(self) -> dict[str, Member]:
        limit = time.monotonic() - self._patience
        return {address: each for address, each in self._members.items() if each.seen > limit}

    def complaints(self) -> list[str]:
        """Why nodes that tried to join are not here."""
        with self._lock:
            return [f"{who}: {why}" for who, why in self._complaints.items()][-MOST_COMPLAINTS:]

    def forget_complaints(self) -> None:
        with self._lock:
            self._complaints.clear()

    def on_join(self, offered: str, body: bytes) -> Answer:
        with self._lock:
            if not hmac.compare_digest(offered.encode(), self._credential.encode()):
                self._complaints["a node"] = "its Ray token differs from the head's"
                return WRONG_TOKEN, b"wrong token\n"
            try:
                report = Report.model_validate_json(body)
            except ValidationError:
                return 400, b"not a report\n"
            return 200, self._admit(report).model_dump_json().encode()

    def _admit(self, report: Report) -> Orders:
        self._members = self._heard()
        known = self._members.get(report.address)
        if known and known.report.process != report.process:
            known = None
        if report.gone:
            if known:
                del self._members[report.address]
            if report.trouble:
                self._complaints.setdefault(report.address, report.trouble)
            return Orders()
        if faults := self._differences(report):
            self._complaints[report.address] = "; ".join(f"{f.key} {f.message}" for f in faults)
            return Orders(refusal=[astuple(fault) for fault in faults])
        if self.orders.ending and not known:
            return Orders(note="the head is stopping")
        taken = Counter(m.pool for at, m in self._members.items() if at != report.address)
        free = [name for name in report.pools if taken[name] < self._seats.get(name, (0, 0))[0]]
        if not free:
            note = f"pool {' and '.join(report.pools)} has all its nodes; this one is a spare"
            return Orders(note=note, ending=self.orders.ending)
        pool = known.pool if known else free[0]
        self._members[report.address] = Member(report, pool, time.monotonic())
        self._complaints.pop(report.address, None)
        return self.orders.model_copy(update={"gpus": self._seats[pool][1]})

    def _differences(self, report: Report) -> list[Fault]:
        head, faults = self._head, []
        if report.software != head.software:
            message = f"differs: this node has {report.software}; the head has {head.software}"
            faults.append(Fault("software", message, "run the same image on every node"))
        for key in head.settings:
            if report.settings.get(key) != head.settings[key]:
                fix = "give every node the same values"
                faults.append(Fault(key, "differs from the head's values", fix))
        if report.address == head.address:
            fix = "give each node an address of its own"
            faults.append(Fault("--address", f"{report.address} is the head's too", fix))
        return faults
