"""StoreCall: one call to the store, and its answer."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from types import MappingProxyType
from typing import Self

from django.utils.functional import cached_property

from .. import stores
from ..core.operations import CHARGING_ACTIONS, CONSUME, CounterResult, Operation
from . import seams
from .check import Check, Occasion
from .compiled import LimitSet, limit_set_of
from .evaluation import Evaluation


class StoreCall:
    """Most requests need only the keys and the results, so the `checks` are made when somebody asks."""

    operations: dict[str, Operation]  # by the counter's key
    tags: list[str]  # whose counter each is
    quotas: Sequence[int]  # which of them are quotas'
    occasion: Occasion | None = None  # if there are any, and the call was not made from checks

    admitted = from_fallback = False
    results: Sequence[CounterResult] = ()
    latest: Sequence[CounterResult] = ()  # the same after any later charge() or refund, for the headers
    # Set by seams.run_with_quotas(): for each quota, a check whose `entry` has this call's use. That may be
    # the check of an earlier request by the same customer.
    ledger_checks: Mapping[int, Check] = MappingProxyType({})

    def __init__(self, evaluation: Evaluation) -> None:
        """For all of the evaluation's limits. It makes the same keys as Check.store_key, with less work."""
        limit_set, caller = evaluation.limit_set, evaluation.caller
        self.limit_set, self.quotas = limit_set, limit_set.quotas
        if self.quotas:
            self.occasion = Occasion(evaluation.now, caller.subject, caller.members, evaluation.target)
        self.operations, self.tags = {}, []
        for key, counters in limit_set.by_key:
            tag = key.hash(key.read(caller))
            for counter, operation in counters:
                self.operations[f"{{{tag}}}{counter}"] = operation
                self.tags.append(tag)

    @classmethod
    def of(cls, checks: Sequence[Check]) -> Self:
        """For chosen checks, such as refunds, or what is left after an earlier step."""
        call = cls.__new__(cls)
        call.checks = checks
        call.operations = {check.store_key: check.operation for check in checks}
        call.quotas = [index for index, check in enumerate(checks) if check.terms]
        call.results = call.latest = [check.result for check in checks]
        return call

    @cached_property
    def limit_set(self) -> LimitSet:
        return limit_set_of(tuple(check.limit for check in self.checks))

    @cached_property
    def checks(self) -> Sequence[Check]:
        checks = list(map(Check, self.limit_set.limits, self.tags, repeat(self.occasion)))
        self._fill_in(checks)
        return checks

    def send(self, run: stores.Run = stores.run) -> bool:
        """Returns whether every limit has room. Raises StoreError if `run` does."""
        reply = seams.run_with_quotas(self, run) if self.quotas else run(self.operations, None)
        self.admitted, self.results, self.from_fallback = reply
        self.latest = self.results
        if "checks" in self.__dict__:
            self._fill_in(self.checks)
        return self.admitted

    def joined(self, later: "StoreCall") -> "StoreCall":
        """Two calls of one request, which have both been answered, as if they had been one."""
        both = StoreCall.of([*self.checks, *later.checks])
        both.latest = [*self.latest, *later.latest]
        both.from_fallback = self.from_fallback or later.from_fallback
        return both

    def without(self, checks: Sequence[Check]) -> "StoreCall":
        kept = {
            check: last for check, last in zip(self.checks, self.latest, strict=True) if check not in checks
        }
        rest = StoreCall.of(list(kept))
        rest.latest, rest.from_fallback = list(kept.values()), self.from_fallback
        return rest

    def _fill_in(self, checks: Sequence[Check]) -> None:
        for check, result in zip(checks, self.results, strict=False):  # there are none before it is sent
            check.result, check.from_fallback = result, self.from_fallback
            if self.admitted and not result.wait and check.operation.action in CHARGING_ACTIONS:
                check.charged = check.operation.cost
        for index, filed in self.ledger_checks.items():
            checks[index].entry = filed.entry


def run_checks(checks: Sequence[Check], run: stores.Run = stores.run) -> bool:
    """Runs the checks in one call to the store and fills in their results. Returns whether they all pass."""
    return StoreCall.of(checks).send(run)


def refusing_check(checks: Iterable[Check]) -> Check | None:
    """Of the enforced limits that have no room, the one that the caller is told of."""
    worst = None
    for check in checks:
        is_refusing = check.result.wait and check.operation.action == CONSUME
        if is_refusing and (worst is None or check.refusal_rank > worst.refusal_rank):
            worst = check
    return worst
