"""Tells a project of locks, bans and refused callers, in log lines and through `violation_started`.

Projects parse these lines, so their form, which docs/alerts.md gives, must not change.
"""

import logging
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import quote

from .. import stores
from ..core import clock
from ..core.bounded import BoundedDict
from ..core.decision import Decision
from ..core.errors import StoreError
from ..core.operations import CONSUME, FIXED_WINDOW, SLIDING_LOG, LimitSpec, Operation, counter_key
from ..core.subjects import Subject
from ..core.text import digest
from ..db.buffer import Buffer
from ..identity.requests import client_of
from ..signals import violation_started

logger = logging.getLogger("django_ratelimit_plans.violations")

ADDRESSES_A_MINUTE = 60
_ONCE_AN_HOUR = Operation(LimitSpec(FIXED_WINDOW, 1, 3_600_000, 1), CONSUME, 1)
_ADDRESS_CAP = Operation(LimitSpec(SLIDING_LOG, ADDRESSES_A_MINUTE, 60_000, ADDRESSES_A_MINUTE), CONSUME, 1)


class FirstRefusal(NamedTuple):
    subject: Subject
    address: str | None
    name: str
    details: dict[str, str | None]  # the other arguments of the signal


class FirstRefusals(Buffer[str, FirstRefusal]):
    """The callers for whom `violation_started` may be due. A counter in the store picks who sends it.

    They are kept apart from the violation log, because a flood can use up that log's rows.
    """

    name = "first refusals"
    interval = 500
    burst = 200
    max_size = 10_000
    merge = staticmethod(lambda older, newer: older)

    def reset(self) -> None:
        super().reset()
        # These remember what the store has answered, so that it is not asked again at each refusal.
        self._quiet_until: BoundedDict[str, int] = BoundedDict(self.max_size)  # by subject id
        self._addresses_quiet_until = 0

    def note(
        self, request: Any, decision: Decision, subject: Subject, plan: str | None, endpoint: str
    ) -> None:
        # Addresses get only the first few places in the buffer, so there is always room for customers.
        is_crowded = subject.anonymous and len(self.pending) >= ADDRESSES_A_MINUTE
        if not is_crowded and not self._is_quiet(subject):
            details = {"plan": plan, "endpoint": endpoint, "limit_kind": decision.limit_kind}
            self.add(subject.id, FirstRefusal(subject, _address_of(request), decision.name, details))

    def write(self, items: dict[str, FirstRefusal]) -> dict[str, FirstRefusal]:
        """Leaves the work to follow-ups, since receivers may be slow. Customers go before addresses."""
        in_order = sorted(items.values(), key=lambda each: each.subject.anonymous)
        self.follow_ups += [partial(self._send, *each) for each in in_order]
        return {}

    def _send(self, subject: Subject, address: str | None, name: str, details: dict[str, str | None]) -> None:
        if not self._is_quiet(subject) and self._claim(subject):
            _log(logging.INFO, "refusal", address=address, subject=subject.id, rule=name, **details)
            violation_started.send_robust(Decision, subject=subject, name=name, **details)

    def _is_quiet(self, subject: Subject) -> bool:
        for_all = self._addresses_quiet_until if subject.anonymous else 0
        return clock.now() < max(self._quiet_until.get(subject.id, 0), for_all)

    def _claim(self, subject: Subject) -> bool:
        """Whether this worker is the one to send the signal. While the store is down, each decides alone."""
        operations = {counter_key(digest(subject.id), "violation"): _ONCE_AN_HOUR}
        if subject.anonymous:
            operations[counter_key("addresses", "violation")] = _ADDRESS_CAP
        try:
            reply = stores.run_without_fallback(operations)
        except StoreError:
            reply = stores.run_on_fallback(operations)
        if reply.admitted or reply.results[0].wait:
            self._quiet_until.put(subject.id, clock.now() + reply.results[0].reset)
        else:  # only the cap was in the way
            self._addresses_quiet_until = clock.now() + reply.results[1].wait
        return reply.admitted


first_refusals = FirstRefusals()


def log_lock_or_ban(event: str, request: Any, decision: Decision, subject: Subject, **others: object) -> None:
    fields = {"address": _address_of(request), "subject": subject.id, "rule": decision.name}
    _log(logging.WARNING, event, **fields, seconds=decision.retry_after)


def _log(level: int, event: str, **fields: object) -> None:
    """Values are percent-encoded, so that a client's text can start neither a field nor a line."""
    pairs = (f"{name}={quote(str(value or '-'), safe=':/@+')}" for name, value in fields.items())
    logger.log(level, "%s %s", event, " ".join(pairs), extra={"event": event, **fields})


def _address_of(request: Any) -> str | None:
    """It comes from the request, and never from the subject's id, which a resolver may take from a client."""
    address = client_of(request.META).address if hasattr(request, "META") else None
    return str(address) if address else None
