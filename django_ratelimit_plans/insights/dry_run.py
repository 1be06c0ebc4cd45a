"""A dry run: what a request would meet, step by step, without charging anything.

This module also puts a block, a ban and a closed account into words, so that every page describes them in
the same way.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from django.urls import is_valid_path
from django.utils.translation import gettext

from ..adapters.after_view import step_without_view
from ..adapters.decision_point import decision_point
from ..adapters.frameworks import has_our_middleware
from ..bans.gate import cause_of, live_bans
from ..conf import conf
from ..core.decision import Decision
from ..core.errors import StoreError
from ..core.operations import PEEK
from ..core.subjects import Subject, is_user_id
from ..identity.caller import NamedCaller
from ..identity.named_caller import named_caller
from ..identity.users import labels_of
from ..limiter.admission import prepare_step
from ..limiter.check import Check
from ..limiter.evaluation import Evaluation
from ..limiter.rule import Rule
from ..limiter.state import RequestState
from ..limiter.steps import Step
from ..limiter.store_call import StoreCall, refusing_check
from ..models.describing import describe_moment
from ..quotas.metering import peek
from ..rules.access import access_rules_on
from ..rules.cache import rule_cache

_FROM_URL = ("global", "view", "method", "url")  # the kinds of key whose value needs no real request
_PARAMETER = re.compile(r"\(\?P<\w+>[^)]*\)|<[^>]*>")  # of re_path(), as DRF's routers use, or of path()


@dataclass
class DryRun:
    """Takes a request through its steps as admit() would, but only peeks at the counters."""

    caller: NamedCaller
    steps: list[Step]
    evaluations: list[Evaluation] = field(default_factory=list)
    state: RequestState = field(default_factory=RequestState)
    refusal: Decision | None = None
    store_is_down: bool = False

    def pass_through(self, step: Step) -> None:
        self.caller.identified = step.identified
        evaluation, checks = prepare_step(self.caller, self.state, step)
        self.evaluations.append(evaluation)
        if evaluation.barrier:
            self.refusal = evaluation.barrier.decision
        else:
            self._peek(checks)
        # The next step must find these checks in the state. None is charged, so none is ever refunded.
        self.state.add(StoreCall.answered(checks))

    @property
    def checks(self) -> Sequence[Check]:
        return self.state.checks

    def knows_counter(self, rule: Rule) -> bool:
        """Whether this run has found the same counter for the limit as a real request would."""
        kinds = [part.partition(":")[0] for part in rule.per.text.split("+")]
        return all(kind in _FROM_URL or self.caller.owns(kind) for kind in kinds)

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
    method: str, url: str, named: Subject, address: str = "", user: Any = None, *, has_token: bool = False
) -> DryRun:
    """Finds what the customer's request to this URL would meet. `user` is their user, if it is at hand.

    `has_token` matters only on a path that has no view. Nothing checks a token there, so the request is
    known by its address alone.
    """
    caller = named_caller(named, user, method.upper(), url, address)
    if has_token:
        caller.request.META["HTTP_AUTHORIZATION"] = ""
    run = DryRun(caller, _steps_of(caller.request))
    for step in run.steps if conf().enabled else ():
        if run.refusal is None:
            run.pass_through(_without_computed(step))
    return run


def path_on(route: str) -> str:
    """Makes up a path for a route, which is all that the violation log has. Empty if it leads to no view."""
    path = _PARAMETER.sub(lambda found: str(UUID(int=1)) if "uuid:" in found[0] else "1", route).rstrip("$")
    return path if is_valid_path(path) else ""


def describe_closed_account(customer: NamedCaller) -> str:
    """A sentence on a user who is deleted or inactive, whom no limit ever meets. Empty for anybody else."""
    if customer.user is None and is_user_id(customer.named.id):
        return gettext("This account has been deleted.")
    if not getattr(customer.user, "is_active", True):
        return gettext("Their account is inactive, so even the right password or token is refused.")
    return ""


def describe_barrier(evaluation: Evaluation) -> str:
    """A sentence on the block or the ban that refuses the caller. Empty if there is neither."""
    ban, blocked_until = cause_of(evaluation)
    if blocked_until:
        assert isinstance(evaluation.caller, NamedCaller)
        blocks = [rule for rule in access_rules_on(evaluation.caller) if rule.action == "block"]
        values = {"rules": ", ".join(rule.network or _name_of(rule.subject) for rule in blocks)}
        if blocked_until == math.inf:
            return gettext("Refused now by a block on %(rules)s, until it is removed.") % values
        values["end"] = describe_moment(int(blocked_until))
        return gettext("Refused now by a block on %(rules)s, until %(end)s.") % values
    if ban:
        values = {
            "rule": ban.rule.name,
            "subject": _name_of(ban.subject),
            "end": describe_moment(ban.until),
        }
        return gettext("Refused now: “%(rule)s” has banned %(subject)s until %(end)s.") % values
    return ""


def may_bar_an_address() -> bool:
    """Whether any address is blocked or banned, so that an answer depends on the caller's."""
    book = rule_cache.rulebook()
    has_bans = book.enforced_ban_rules and live_bans().filter(subject__startswith="ip:").exists()
    return book.blocks.names_addresses or bool(has_bans)


def _steps_of(request: Any) -> list[Step]:
    if match := request.resolver_match:
        return list(decision_point(match.func, request.method, has_middleware=has_our_middleware()).steps())
    return [step] if has_our_middleware() and (step := step_without_view(request)) else []


def _without_computed(step: Step) -> Step:
    """A project's functions expect a real request, so the limits that have any are left out."""
    return step.with_limits(tuple(each for each in step.limits if not each.limit.is_computed))


def _name_of(subject_id: str) -> str:
    return labels_of([subject_id]).get(subject_id) or subject_id.removeprefix("ip:")
