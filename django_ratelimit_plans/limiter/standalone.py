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
from ..core.algorithms import MAX_VALUE
from ..core.decision import Decision, unavailable
from ..core.errors import StoreError
from ..core.operations import CLEAR, CONSUME, PEEK
from ..core.rates import parse_rate
from ..core.specs import build_spec, check_cost
from ..core.subjects import Subject
from ..core.text import check_visible, digest
from ..db.writer import writer
from ..identity.keys import parse_key
from ..identity.users import as_subject
from .check import Check, QuotaContext
from .compiled import compile_limit
from .rule import Rule
from .store_call import run_checks

FOREVER = MAX_VALUE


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
        if not isinstance(name, str):
            raise ValueError(f"A limiter's name is text, not {name!r}.")
        if algorithm == "concurrency":
            raise ValueError("Concurrency needs a request whose end frees the slot; use @ratelimit.")
        self.name = check_visible(name)
        spec = build_spec(parse_rate(rate), algorithm, burst)
        # The rule's key is never read, as each call is given its value.
        self._rule = Rule(name, spec, parse_key("global"), code_id=f"Limiter {name}")

    def hit(self, key: object, cost: int = 1) -> Decision:
        """Charges `cost` if there is room. A leaky bucket's delay is reported, not slept."""
        decision, _ = self._decide(key, CONSUME if check_cost(cost) else PEEK, cost)
        return decision

    def peek(self, key: object) -> Decision:
        """What is left, and whether a hit would pass. Charges nothing."""
        decision, _ = self._decide(key, PEEK, 1)
        return decision

    def reset(self, key: object) -> None:
        if self._rule.spec:
            self._run(key, CLEAR, 0, FOREVER, stores.run_without_fallback)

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
        """Yields the seconds to sleep before each further try, and at last the decision."""
        if timeout is not None and (not isinstance(timeout, int | float) or timeout != timeout):
            raise ValueError(f"A timeout is a number of seconds or None, not {timeout!r}.")
        deadline = clock.now() + (FOREVER if timeout is None else int(max(min(timeout * 1000, FOREVER), -1)))
        while True:
            decision, wait = self._decide(key, CONSUME, 1, max_delay=max(deadline - clock.now(), 0))
            if not decision and (decision.reason == "never_fits" or clock.now() + wait > deadline):
                break
            if clock.frozen:  # sleeping would not move a fake clock
                clock.frozen += wait
            elif wait:
                jitter = 0 if decision else random.uniform(0, 0.01)  # so that waiters do not all try at once
                yield wait / 1000 + jitter
            if decision:
                break
        yield decision

    def _decide(self, key: object, action: int, cost: int, max_delay: int = FOREVER) -> tuple[Decision, int]:
        """Returns the decision, and the milliseconds until the call may go ahead."""
        if self._rule.spec is None or not conf().enabled:
            return Decision(True, self.name), 0
        try:
            check = self._run(key, action, cost, max_delay, stores.run)
        except StoreError:
            denied = conf().on_store_failure == "deny"
            return (unavailable(self.name), 1000) if denied else (Decision(True, self.name), 0)
        return check.decision(), max(check.result.wait, check.result.delay)

    def _run(self, key: Any, action: int, cost: int, max_delay: int, run: stores.Run) -> Check:
        is_subject = isinstance(key, Subject) or hasattr(key, "is_authenticated")
        limit = compile_limit(self._rule, action, cost, now := clock.now(), max_delay=max_delay)
        check = Check(limit, digest(as_subject(key).id if is_subject else key), QuotaContext(now))
        try:
            run_checks([check], run)
        finally:
            if check.terms:
                writer.write_due()  # outside a request, nothing else would start the write
        return check
