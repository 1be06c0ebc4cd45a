"""Limiter: the same counting, for code outside HTTP."""

import asyncio
import random
import time
from collections.abc import Iterator
from typing import Any

from asgiref.sync import sync_to_async

from .. import stores
from ..conf import conf
from ..core import clock
from ..core.algorithms import MOST
from ..core.decision import Decision
from ..core.meters import build_meter, check_cost
from ..core.rates import parse_rate
from ..core.steps import CLEAR, LOOK, TAKE
from ..core.text import digest
from ..identity.keys import parse_key
from ..identity.subject import Subject, as_subject
from ..models import buffers
from ..policy.rule import Rule
from .admission import unavailable
from .counting import Check, Send, count, in_shared_store, make_step


class Limiter:
    """Limiters with the same name, algorithm and window share their counters, across processes."""

    def __init__(
        self,
        name: str,
        rate: str | tuple[int, int],
        *,
        algorithm: str | None = None,
        burst: int | None = None,
    ) -> None:
        if algorithm == "concurrency":
            raise ValueError("Concurrency needs a request whose end frees the slot; use @ratelimit.")
        self.name = name
        meter = build_meter(parse_rate(rate), algorithm, burst)
        self._rule = Rule(name, meter, parse_key("global"), identity=f"Limiter {name}")

    def hit(self, key: object, cost: int = 1) -> Decision:
        """Charges `cost` if there is room. A leaky bucket's delay is reported, not slept."""
        return self._decide(key, TAKE if check_cost(cost) else LOOK, cost)[0]

    def peek(self, key: object) -> Decision:
        """What is left, and whether a hit would pass. Charges nothing."""
        return self._decide(key, LOOK, 1)[0]

    def reset(self, key: object) -> None:
        if self._rule.meter:
            self._run(key, CLEAR, 0, MOST, in_shared_store)

    def wait(self, key: object, timeout: float | None = None) -> Decision:
        """Sleeps until a hit passes. Returns the refusal as soon as that cannot happen within `timeout`."""
        attempts = self._attempts(key, timeout)
        while isinstance(outcome := next(attempts), float):
            time.sleep(outcome)
        return outcome

    async def ahit(self, key: object, cost: int = 1) -> Decision:
        return await sync_to_async(self.hit)(key, cost)

    async def apeek(self, key: object) -> Decision:
        return await sync_to_async(self.peek)(key)

    async def areset(self, key: object) -> None:
        await sync_to_async(self.reset)(key)

    async def await_(self, key: object, timeout: float | None = None) -> Decision:
        attempts = self._attempts(key, timeout)
        while isinstance(outcome := await sync_to_async(attempts.__next__)(), float):
            await asyncio.sleep(outcome)
        return outcome

    def _attempts(self, key: object, timeout: float | None) -> Iterator[float | Decision]:
        """Yields seconds to sleep, and at last the decision."""
        deadline = clock.now() + (MOST if timeout is None else int(timeout * 1000))
        while True:
            decision, wait = self._decide(key, TAKE, 1, patience=max(deadline - clock.now(), 0))
            if not decision and (decision.reason == "never_fits" or clock.now() + wait > deadline):
                break
            if clock.frozen:  # nothing else would move it
                clock.frozen += wait
            elif wait:
                yield wait / 1000 + (0 if decision else random.uniform(0, 0.01))
            if decision:
                break
        yield decision

    def _decide(self, key: object, action: int, cost: int, patience: int = MOST) -> tuple[Decision, int]:
        """Also returns how long it is until the call may go ahead, in milliseconds."""
        if self._rule.meter is None or not conf().enabled:
            return Decision(True, self.name), 0
        try:
            check = self._run(key, action, cost, patience, stores.run)
        except stores.StoreError:
            denied = conf().on_store_failure == "deny"
            return (unavailable(self.name), 1000) if denied else (Decision(True, self.name), 0)
        return check.decision(), max(check.reading.wait, check.reading.delay)

    def _run(self, key: Any, action: int, cost: int, patience: int, send: Send) -> Check:
        is_subject = isinstance(key, Subject) or hasattr(key, "is_authenticated")
        tag = digest(as_subject(key).id if is_subject else key)
        check = Check(self._rule, make_step(self._rule, tag, action, cost, patience=patience))
        count([check], send)
        if self._rule.algorithm == "quota":
            buffers.settle()  # no response will end, to have its checkpoint written
        return check
