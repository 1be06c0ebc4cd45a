"""The log of violations, which gathers refusals into one row for each counter and minute."""

import logging
from copy import copy
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Self

from ..core import clock
from ..core.decision import Decision
from ..core.subjects import Subject
from ..core.text import digest, printable
from ..db.buffer import Buffer
from ..db.queries import after_commit, write_transaction
from ..db.retention import Forgotten
from ..db.rows import add_to_rows
from ..db.times import to_datetime, to_milliseconds
from ..identity.requests import client_of, match_of
from ..identity.users import user_labels
from ..models import Violation
from ..models.base import primary
from ..rules import saving
from ..signals import banned, limit_exceeded, login_locked, violation_started
from . import alerts
from .statistics import add_to_tallies, rename_tallies

MINUTE_MS = 60_000
ROWS_A_MINUTE = 998  # with the two overflow rows, one enforced and one shadow, that makes 1,000
MAX_PENDING = 10_000

MinuteKey = tuple[int, str]  # the start of a minute, and a counter's key


@dataclass(slots=True)
class Refusals:
    row: Violation  # unsaved, with the details of the first refusal
    count: int
    last_seen: int
    latest: Decision

    def __iadd__(self, newer: "Refusals") -> Self:
        self.count, self.last_seen, self.latest = self.count + newer.count, newer.last_seen, newer.latest
        return self


class ViolationLog(Buffer[MinuteKey, Refusals]):
    """The refusals that wait to be written.

    They are due at once while refusals are few, and twice a second in a flood.
    """

    name = "violations"
    interval = 500
    burst = 200
    max_size = 2 * MAX_PENDING  # never reached, since overflow rows take over at MAX_PENDING

    def reset(self) -> None:
        super().reset()
        self._minute = 0
        self._rows: dict[str, Violation] = {}  # this minute's, by key

    def record(
        self,
        request: Any,
        decision: Decision,
        subject: Subject | None,
        key_hash: str,
        plan: str | None = None,
        endpoint: str = "",
        shadow: bool = False,
        count: int = 1,
        member: Subject | None = None,
        shadow_id: str = "",
        is_reservation: bool = False,
        **signal_arguments: object,
    ) -> None:
        now = clock.now()
        minute = now - now % MINUTE_MS
        if minute != self._minute:
            self._minute, self._rows = minute, {}
        if member or shadow_id:  # each member of a pool, and each form of a shadow limit, has its own row
            key_hash = digest(key_hash, member and member.id, shadow_id)
        # Calls with a cost get a row for each route, so that a row's cost is one that was asked on its route.
        if is_reservation or decision.cost > 1:
            key_hash = digest(key_hash, is_reservation, hasattr(request, "META") and route_of(request))
        rows = self._rows
        row = rows.get(key_hash)
        if row is None and len(rows) < ROWS_A_MINUTE:
            details = _details(request, decision, subject, plan, endpoint) | {"shadow_id": shadow_id}
            if member:
                details |= {"member": member.id, "member_label": printable(member.label or "", 190)}
            row = rows.setdefault(key_hash, _blank_row(key_hash, shadow, minute, now, details))
            row.is_reservation = is_reservation
        if len(self.pending) >= MAX_PENDING and (minute, key_hash) not in self.pending:
            # The database has been down for a long time. The overflow row of the oldest waiting minute takes
            # all further refusals, so memory is bounded and the total stays true.
            with self.lock:
                row, (minute, _) = None, next(iter(self.pending), (minute, ""))
        row = row or _overflow_row(shadow, minute)
        self.add((minute, row.key_hash), Refusals(row, count, now, decision))

    def write(self, items: dict[MinuteKey, Refusals]) -> dict[MinuteKey, Refusals]:
        unlabelled = [each.row for each in items.values() if not each.row.label]
        labels = user_labels(row.subject for row in unlabelled)  # a refused login does not look its user up
        for row in unlabelled:
            row.label = printable(labels.get(row.subject, ""), 190)
        _blank_forgotten([each.row for each in items.values()])
        by_row = {(each.row.minute, each.row.key_hash): each for each in items.values()}

        def add(row: Violation, key: Any) -> None:
            new = by_row[key]
            row.count += new.count
            if row.last_seen <= to_datetime(new.last_seen):
                row.last_seen = to_datetime(new.last_seen)
                row.cost, row.remaining = new.latest.cost or None, new.latest.remaining
                row.retry_after = new.latest.retry_after or None

        with write_transaction():
            add_to_rows(
                [copy(each.row) for each in items.values()],
                ["minute", "key_hash"],
                ["count", "last_seen", "cost", "remaining", "retry_after"],
                add,
            )
            add_to_tallies([(each.row, each.count) for each in items.values()])
        return {}


class ShedLog(ViolationLog):
    """The log of requests that were shed. Workers are scarce then, so no request waits for this write."""

    name = "shed requests"
    burst = 0
    is_waited_for = False


violation_log = ViolationLog()
shed_log = ShedLog()


def connect() -> None:
    saving.followers.append(_rename_limit)
    limit_exceeded.connect(_record_refusal)
    for event, signal in (("lock", login_locked), ("ban", banned)):
        # A row that has refused nobody yet, so that a lock or ban is on record even if nothing follows.
        signal.connect(partial(violation_log.record, count=0), weak=False)
        signal.connect(partial(alerts.log_lock_or_ban, event), weak=False)


def _blank_forgotten(rows: list[Violation]) -> None:
    """Removes forgotten customers' names and addresses, as forget_customer() has done in the stored rows."""
    forgotten = Forgotten(each for row in rows for each in (row.subject, row.member))
    for row in rows:
        if forgotten.since(seen := to_milliseconds(row.first_seen), row.subject):
            row.label = row.member = ""
        if forgotten.since(seen, row.subject, row.member):
            row.member_label = row.address = ""


def _rename_limit(old: str, new: str) -> None:
    """Gives a renamed limit's violations and tallies its new name.

    That waits for the commit, since a long transaction that held these rows could deadlock with a writer.
    """

    def rename() -> None:
        primary(Violation).filter(limit_name=old).update(limit_name=new)
        rename_tallies(old, new)

    after_commit(rename)


def _record_refusal(request: Any, decision: Decision, **arguments: Any) -> None:
    plan, endpoint = arguments["plan"], arguments["endpoint"]
    if decision.reason == "overloaded" and not arguments["shadow"]:
        # Shedding load is not the customer's fault, so the row names only the plan.
        shed_log.record(request, decision, None, digest(decision.name, plan), plan, endpoint)
        return
    violation_log.record(request, decision, **arguments)
    is_wanted = violation_started.receivers or alerts.logger.isEnabledFor(logging.INFO)
    if is_wanted and decision.limit_kind and not arguments["shadow"]:  # a block or a lock has no limit_kind
        alerts.first_refusals.note(request, decision, arguments["subject"], plan, endpoint)


def _blank_row(key: str, shadow: bool, minute: int, now: int, details: dict[str, str]) -> Violation:
    seen = to_datetime(now)
    return Violation(
        key_hash=key,
        shadow=shadow,
        minute=to_datetime(minute),
        first_seen=seen,
        last_seen=seen,
        count=0,
        **details,
    )


@lru_cache(maxsize=4)
def _overflow_row(shadow: bool, minute: int) -> Violation:
    """Counts the refusals for which a flood has left no row."""
    return _blank_row(f"overflow {shadow}", shadow, minute, minute, {"limit_name": Violation.OVERFLOW})


def _details(
    request: Any, decision: Decision, subject: Subject | None, plan: str | None, endpoint: str
) -> dict[str, str]:
    details = {
        "limit_name": printable(decision.name, 100),
        "endpoint": printable(endpoint, 100),
        "plan": plan or "",
    }
    if subject:
        details |= {
            "subject": subject.id,
            "label": printable(subject.label or "", 190),
            "resolver_plan": printable(subject.plan or "", 50),
        }
    if not hasattr(request, "META"):  # authenticate() may be called with no request
        return details
    return {
        **details,
        "address": str(client_of(request.META).address or "") if subject else "",
        "method": printable(request.method or "", 10),
        "route": route_of(request),
    }


def route_of(request: Any) -> str:
    """The request's URL pattern. The path itself is never logged, as it can hold a password-reset token."""
    match = match_of(request)
    route = match.route if match else request.path_info[1:].partition("/")[0]
    return printable(f"/{route.removeprefix('^')}", 200)
