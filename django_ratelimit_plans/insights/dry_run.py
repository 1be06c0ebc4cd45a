"""A dry run: a request's own evaluation, step by step, which charges nothing."""

import re
from dataclasses import dataclass, field
from typing import Any

from django.urls import is_valid_path

from ..adapters.project_settings import has_our_middleware
from ..adapters.unreached import step_without_view
from ..adapters.view_plan import view_plan
from ..billing.recording import peek
from ..conf import conf
from ..core.decision import Decision
from ..core.errors import StoreError
from ..core.operations import PEEK
from ..core.subjects import Subject
from ..identity.caller import NamedCaller
from ..identity.named_caller import named_caller
from ..limiter.check import Check
from ..limiter.evaluation import Evaluation, evaluate
from ..limiter.stacking import still_to_decide
from ..limiter.steps import Step
from ..limiter.store_call import refusing_check


@dataclass
class DryRun:
    """Takes a request through its steps as admit() would, but only peeks at the counters."""

    caller: NamedCaller
    steps: list[Step]
    evaluations: list[Evaluation] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    refusal: Decision | None = None
    store_is_down: bool = False

    def pass_through(self, step: Step, *, reads_counters: bool = True) -> None:
        if self.refusal is not None:
            return
        target = step.target(self.caller.request)
        for earlier in self.evaluations:
            target = target.after(earlier.target)
        evaluation = evaluate(self.caller, target)
        self.evaluations.append(evaluation)
        if evaluation.barrier:
            self.refusal = evaluation.barrier.decision
            return
        checks, replaced = still_to_decide(evaluation.checks(), evaluation.limit_set.rules, self.checks)
        self.checks = [check for check in self.checks if check not in replaced] + checks
        if reads_counters:
            self._peek(checks)

    def _peek(self, checks: list[Check]) -> None:
        peeks = [check.with_action(PEEK, check.operation.cost) for check in checks]
        try:
            peek(peeks)
        except StoreError:
            self.store_is_down = True
        for check, peeked in zip(checks, peeks, strict=True):
            check.result, check.balance = peeked.result, peeked.balance
        if refusing := refusing_check(checks):
            self.refusal = refusing.decision()


def dry_run(
    method: str, url: str, named: Subject, address: str = "", user: Any = None, *, only_costs: bool = False
) -> DryRun:
    """`user` is the customer's user, if it is at hand.

    `only_costs` is for finding what the request would be charged, and not whether it would pass. Then the
    last step's counters are not read. Those of earlier steps are, since a refusal there ends the request.
    """
    caller = named_caller(named, user, method.upper(), url, address)
    run = DryRun(caller, _steps_of(caller.request))
    for step in run.steps if conf().enabled else ():
        run.pass_through(_without_computed(step), reads_counters=not (only_costs and step is run.steps[-1]))
    return run


def path_on(route: str) -> str:
    """The log has a request's route, not its path. This makes one up, or is empty if that does not fit."""
    path = re.sub(r"<[^>]*>", "1", route).removesuffix("$")
    return path if is_valid_path(path) else ""


def _steps_of(request: Any) -> list[Step]:
    if match := request.resolver_match:
        return list(view_plan(match.func, request.method, has_middleware=has_our_middleware()).steps())
    return [step] if has_our_middleware() and (step := step_without_view(request)) else []


def _without_computed(step: Step) -> Step:
    """A project's functions expect a real request, so the limits that have any are left out."""
    return step.with_limits(tuple(each for each in step.limits if not each.limit.is_computed))
