"""Whether a customer is refused just now, in one sentence. It reads a request's own evaluation."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from django.utils.translation import gettext

from ...bans.gate import cause_of
from ...billing.standing import Standing
from ...conf import conf
from ...core.operations import CONCURRENCY
from ...identity.caller import NamedCaller
from ...limiter.check import Check
from ...limiter.responses import LONG_WAIT
from ...limiter.rule import Rule
from ...login.locks import Lock
from ...models import AccessRule
from ...models.describing import describe_moment, rough_duration
from ...rules.everywhere import plan_is_unknown
from ...rules.wording import describe_rule


class Status(NamedTuple):
    is_refused: bool
    sentence: str


def status_of(
    caller: NamedCaller,
    standing: Standing,
    checks: dict[Rule, Check] | None,
    locks: Sequence[tuple[Lock, int]],
    blocks: Sequence[AccessRule],
) -> Status:
    """`checks` come from Standing.next_request(), and are None while the store is down."""
    evaluation = standing.evaluation
    ban, blocked_until = cause_of(evaluation)
    if not conf().enabled:
        return Status(False, gettext("Not refused: limits are turned off in the settings."))
    if blocked_until:
        values = {"rules": ", ".join(rule.network or rule.subject for rule in blocks)}
        if blocked_until == math.inf:
            return Status(True, gettext("Refused now by a block on %(rules)s, until it is removed.") % values)
        values["end"] = describe_moment(int(blocked_until))
        return Status(True, gettext("Refused now by a block on %(rules)s, until %(end)s.") % values)
    if ban:
        values = {"rule": ban.rule.name, "subject": ban.subject, "end": describe_moment(ban.until)}
        return Status(True, gettext("Refused now: “%(rule)s” has banned %(subject)s until %(end)s.") % values)
    if checks is None:
        return Status(False, gettext("Unknown: the counters cannot be reached."))
    if plan_is_unknown(caller, standing.evaluation):
        return Status(False, gettext("Unknown: no request has shown this customer's plan yet."))
    if full := [
        check
        for check in checks.values()
        if check.result.wait and check.rule.can_refuse and check.rule.blocks
    ]:
        worst = max(full, key=lambda check: check.refusal_rank)
        if worst.rule.sheds_load:
            text = gettext(
                "Refused now on “%(endpoint)s”, but through no fault of theirs: “%(name)s” is shedding load."
            )
            return Status(True, text % {"endpoint": worst.rule.endpoint, "name": worst.rule.name})
        values = {
            "name": worst.rule.name,
            "rate": describe_rule(worst.rule),
            "endpoint": worst.rule.endpoint,
            "when": describe_wait(worst),
        }
        return Status(
            True, gettext("Refused now on “%(endpoint)s” by “%(name)s” (%(rate)s): %(when)s.") % values
        )
    if locks:
        lock, seconds = max(locks, key=lambda each: (each[0].action == "lock", not each[0].client, each[1]))
        values = {
            "time": rough_duration(seconds),
            "address": lock.client.removeprefix("ip:") or gettext("any new device"),
        }
        if lock.action == "challenge":
            return Status(
                True, gettext("Logins from %(address)s need a CAPTCHA for the next %(time)s.") % values
            )
        return Status(
            True,
            gettext("Logins from %(address)s are refused now by a lock, which ends in %(time)s.") % values,
        )
    dearest = max(
        (each.cost for slug in evaluation.scope.endpoints if (each := evaluation.book.endpoint(slug))),
        default=1,
    )
    unchecked = [
        rule.name
        for rule in evaluation.limit_set.rules
        if rule.can_refuse
        and rule.blocks
        and (
            rule not in checks
            or (rule.counts == "cost" and (checks[rule].decision().remaining or 0) < dearest)
        )
    ]
    if unchecked:
        text = gettext("Not refused, unless by %(names)s, which depends on the request.")
        return Status(False, text % {"names": ", ".join(f"“{name}”" for name in dict.fromkeys(unchecked))})
    return Status(False, gettext("Not refused now."))


def describe_wait(check: Check) -> str:
    """For a limit that is refusing. It is what Retry-After says."""
    decision = check.decision()
    if decision.reason == "never_fits":
        return gettext("a call needs more credits") if check.has_credits else gettext("no call can ever pass")
    if check.operation.spec.algorithm == CONCURRENCY:
        return gettext("the next call passes when a running one ends")
    if check.terms or decision.retry_after > LONG_WAIT:
        end = describe_moment(check.result.at + check.result.wait)
        return gettext("the next call passes on %(date)s") % {"date": end}
    return gettext("the next call passes in %(time)s") % {"time": rough_duration(decision.retry_after)}
