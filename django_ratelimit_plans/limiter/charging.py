"""Spending from one limit by its name: charge() after the work, and reserve() before it."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, Self

from asgiref.sync import sync_to_async

from ..conf import conf
from ..core.decision import Decision
from ..core.errors import LimitExceeded, StoreError
from ..core.operations import CONCURRENCY, CONSUME, CONSUME_SHADOW, FORCE, SLIDING_LOG
from ..core.rates import MAX_AMOUNT
from ..db.writer import writer
from ..identity.caller import Caller, NamedCaller
from ..metering.events import Quota
from ..policy.compiled import CompiledLimit
from .admission import charge_checks, refuse_blocked, remember_customer
from .check import Check
from .counting import refund, run_checks
from .entry_points import groups_of
from .evaluation import Evaluation, Target, evaluate
from .observing import observe_request
from .spending import watch_thresholds
from .standing import check_name, evaluate_everywhere, plan_is_unknown
from .state import RequestState

logger = logging.getLogger("django_ratelimit_plans")


def charge(caller: Caller, state: RequestState, name: str, amount: int) -> None:
    """Records `amount` against the caller's limit of that name, even past the limit."""
    checks = [check for check in state.checks if check.rule.name == name]
    if not checks:
        evaluation, checks = _checks_named(caller, state, name)
        if not checks and isinstance(caller, NamedCaller):
            check_name(name)
        elif name not in evaluation.book.stored.by_name and not checks:
            _warn_of_name(name)  # the view's work is done, and raising would lose its response
    if amount:
        _force([check for check in checks if check.operation.spec.algorithm != CONCURRENCY], amount, state)


class Reservation:
    """What reserve() returns, and its `with` block gets."""

    def __init__(
        self, find_caller: Callable[[], tuple[Caller, RequestState]], name: str, amount: int
    ) -> None:
        self._find_caller, self._name, self._amount = find_caller, name, amount
        self._checks: list[Check] = []
        self._quotas: dict[Check, Quota] = {}
        self._state = RequestState()
        self._is_open = False  # it has been taken, and neither settled nor given back

    def __enter__(self) -> Self:
        if delay := self._take():
            time.sleep(delay)
        return self

    def __exit__(self, error_type: Any, *details: object) -> None:
        failed = error_type is not None and self._is_open
        refund(self._checks if failed else [each for each in self._checks if _is_slot(each)])
        if self._is_open and not failed:
            self._watch_thresholds(self._amount)
        self._is_open = self._is_open and not failed
        _write_if_outside_request(self._state)

    async def __aenter__(self) -> Self:
        try:
            await asyncio.sleep(await _finishing(sync_to_async(self._take)()))
        except asyncio.CancelledError:
            await self.__aexit__(asyncio.CancelledError)
            raise
        return self

    async def __aexit__(self, error_type: Any, *details: object) -> None:
        await _finishing(sync_to_async(self.__exit__)(error_type))

    def settle(self, actual: int) -> None:
        """Keeps `actual` in place of what was reserved. More than that is recorded even past the limit."""
        check_amount(actual)
        if not self._is_open:
            raise ValueError(
                "This reservation is not open: it has been settled or given back, or never taken."
            )
        self._is_open = False
        self._watch_thresholds(min(actual, self._amount))
        checks = [check for check in self._checks if not _is_slot(check)]
        # A log gives back only a whole entry, so it gets a new one.
        logs = [check for check in checks if check.operation.spec.algorithm == SLIDING_LOG]
        if actual > self._amount:
            _force(checks, actual - self._amount, self._state)
        elif actual < self._amount:
            _force(logs if actual else [], actual, self._state)
            self._state.give_back(logs)
            self._state.note_latest(refund([check for check in checks if check not in logs], keep=actual))
        _write_if_outside_request(self._state)

    async def asettle(self, actual: int) -> None:
        await _finishing(sync_to_async(self.settle)(actual))

    def _take(self) -> float:
        """Returns the seconds for which a leaky bucket delays the work."""
        if self._is_open or self._checks:
            raise ValueError("A reservation is used once. Call reserve() again.")
        if not conf().enabled:
            self._is_open = True
            return 0.0
        caller, self._state = self._find_caller()
        evaluation, found = _checks_named(caller, self._state, self._name)
        if isinstance(caller, NamedCaller):
            caller.request = None  # a synthetic one must not reach the log or a receiver
        if not found:
            check_name(self._name)
        # A request that holds a slot of this limit already would otherwise wait for itself.
        found = [each for each in found if not (_is_slot(each) and self._state.check_on(each.key))]
        checks = [
            each.with_action(CONSUME_SHADOW if each.rule.shadow else CONSUME, self._amount) for each in found
        ]
        self._quotas = {check: check.quota for check in checks if check.quota}
        for check, quota in self._quotas.items():  # thresholds wait for the real cost
            check.quota = quota._replace(is_watched=False)
        own = RequestState()  # the request itself has been admitted, and the view may catch the refusal
        refusal: Decision | None
        if evaluation.blocked:
            refusal = refuse_blocked(evaluation, own)
        else:
            refusal = charge_checks(evaluation, own, checks) if checks else None
        self._observe(own.checks, refusal is None)
        _write_if_outside_request(self._state)
        if refusal is not None:
            self._state.refused_by = own.refused_by
            raise LimitExceeded(refusal)
        self._checks = [*checks, *(each for each in own.later_charges if each not in checks)]
        self._is_open = True
        self._state.note_latest(checks)
        self._state.keep_for_refund(self._checks)
        return max((check.result.delay for check in checks if not check.rule.shadow), default=0) / 1000

    def _observe(self, checks: Sequence[Check], is_admitted: bool) -> None:
        """A request is observed once on each limit that it has met, as it finishes, so these wait for that.

        On any other limit, each reservation stands for a request.
        """
        for check in checks:
            met = None if self._state.finished else self._state.check_on(check.key)
            if met is None:
                observe_request([check], is_admitted)
                check.is_observed = True
            elif is_admitted or check.result.wait:
                met.reservation = max(met.reservation or check, check, key=_room_needed)

    def _watch_thresholds(self, kept: int) -> None:
        for check, quota in self._quotas.items():
            check.quota = quota
            if check.charged and kept:
                watch_thresholds(check, check.used - self._amount + kept)


def check_amount(amount: object, least: int = 0) -> int:
    if isinstance(amount, bool) or not isinstance(amount, int):
        raise ValueError(
            f"An amount is a whole number, not {amount!r}. Count in a smaller unit, or round it."
        )
    if amount < least:
        raise ValueError(f"An amount cannot be negative{' or 0' if least else ''}, and this is {amount}.")
    if amount > MAX_AMOUNT:
        raise ValueError("The amount is too large to count exactly. The most is 1,000,000,000,000.")
    return amount


def _checks_named(caller: Caller, state: RequestState, name: str) -> tuple[Evaluation, list[Check]]:
    """The work counts whichever endpoint the limit is on, unless the request's own is exempt."""
    evaluation = evaluate_everywhere(caller)
    limits = [limit for limit in evaluation.limit_set.limits if limit.rule.name == name]
    if isinstance(caller, NamedCaller):
        for limit in limits:
            if not caller.owns(key := limit.rule.per.text) and key != "global":
                raise ValueError(
                    f"The limit {name!r} counts per {key}, so it needs a request, not a subject."
                )
        if not caller.is_guess and not caller.as_of:  # so that one who only runs tasks is listed too
            remember_customer(evaluation)
        elif plan_is_unknown(caller, evaluation) and _overage_depends_on_plan(evaluation, limits):
            raise ValueError(
                f"No request has shown the plan of {caller.named.id}, and overage is not billed on a guess. "
                "Pass Subject(id, plan), or call set_plan()."
            )
    elif evaluate(caller, Target(groups=groups_of(state.entries))).scope.exempt:
        return evaluation, []
    elif evaluation.knows_subject:
        remember_customer(evaluation)
    return evaluation, evaluation.checks(limits)


def _overage_depends_on_plan(evaluation: Evaluation, limits: list[CompiledLimit]) -> bool:
    soft = [limit.rule for limit in limits if limit.rule.soft and limit.rule.source != "override"]
    return any(other.plan for rule in soft for other in evaluation.book.stored.by_name[rule.name])


def _force(checks: list[Check], amount: int, state: RequestState) -> None:
    charges = [check.with_action(FORCE, amount) for check in checks]
    if not charges:
        return
    with suppress(StoreError):  # the breaker has logged it, and the work is done either way
        run_checks(charges)
        state.note_latest(charges)
    state.keep_for_refund(charges)
    _write_if_outside_request(state)


def _write_if_outside_request(state: RequestState) -> None:
    if not state.finisher:  # as in a task, or in a stream, which may flow for long before its request ends
        writer.write_due()


def _room_needed(check: Check) -> tuple[bool, int]:
    return bool(check.result.wait), check.used


def _is_slot(check: Check) -> bool:
    return check.operation.spec.algorithm == CONCURRENCY


async def _finishing(job: Awaitable[Any]) -> Any:
    """A thread goes on when its task is cancelled, so this waits for it, and only then passes that on."""
    running = asyncio.ensure_future(job)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        with suppress(LimitExceeded):
            await running
        raise


@lru_cache(maxsize=100)
def _warn_of_name(name: str) -> None:
    logger.warning("charge() names the limit %r, which does not exist; nothing is recorded.", name)
