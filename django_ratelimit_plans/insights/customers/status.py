"""Whether a customer's calls are being refused now, by the same evaluation as a real request gets.

Only a view knows what it will reserve, and only a request has an address. So both are taken from the
customer's latest refusal. If there is none, the answer says what could not be checked.
"""

from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from typing import NamedTuple

from django.utils.translation import gettext

from ...bans.gate import BLOCKED
from ...conf import conf
from ...core import clock
from ...core.errors import StoreError
from ...core.operations import CONCURRENCY
from ...core.rates import DAY
from ...db.times import to_milliseconds
from ...identity.caller import NamedCaller
from ...identity.requests import client_at
from ...limiter.check import Check
from ...limiter.responses import LONG_WAIT
from ...limiter.rule import Rule
from ...models import Violation
from ...models.base import primary
from ...models.describing import describe_moment, describe_number, rough_duration
from ...quotas.customer_limits import CustomerLimits
from ...rules.names import plan_is_unknown
from ...rules.wording import describe_rule
from ..dry_run import describe_barrier, dry_run, may_bar_an_address, path_on
from .events import Event


class Status(NamedTuple):
    is_refused: bool
    sentence: str
    unchecked: str = ""


class NextCall:
    """What the customer's next call would meet.

    The call is taken to be like the one that was last refused, if any was.
    """

    def __init__(self, customer: NamedCaller, refusal: Event | None) -> None:
        self.caller, self.refusal = customer, refusal
        if refusal and refusal.recent_address and not customer.named.anonymous:
            self.caller = copy(customer)
            self.caller.client = client_at(refusal.recent_address)
        self.customer_limits = CustomerLimits(self.caller)
        self.checks: dict[Rule, Check] | None = None  # None while the store is down
        with suppress(StoreError):
            self.checks = self.customer_limits.next_request(self._costs())

    def _costs(self) -> dict[str, int]:
        """What the last refused call would cost today, by the name of each limit."""
        refusal, costs = self.refusal, {}
        if refusal and (path := path_on(refusal.route)):
            run = dry_run(refusal.method, path, self.caller.named, user=self.caller.user, only_costs=True)
            costs = {check.rule.name: check.operation.cost for check in run.checks}
        return costs | ({refusal.name: refusal.cost} if refusal and refusal.cost else {})

    def refusing(self) -> Check | None:
        """The check that would refuse the call, or None."""
        checks = (self.checks or {}).values()
        full = [each for each in checks if each.result.wait and each.rule.can_refuse and each.rule.blocks]
        return max(full, key=lambda check: check.refusal_rank, default=None)

    def status(self) -> Status:
        evaluation = self.customer_limits.evaluation
        if not conf().enabled:
            return Status(False, gettext("Not refused: limits are turned off in the settings."))
        if barrier := describe_barrier(evaluation):
            return Status(True, barrier)
        if self.checks is None:
            return Status(False, gettext("Unknown: the counters cannot be reached."))
        if plan_is_unknown(self.caller, evaluation):
            return Status(False, gettext("Unknown: no request has shown this customer's plan yet."))
        if check := self.refusing():
            return Status(True, self._describe_refusing(check))
        return Status(False, self._describe_passing(), " ".join(self._unchecked()))

    def _unchecked(self) -> Iterator[str]:
        if not self.caller.named.anonymous and may_bar_an_address():
            if address := self.caller.client.address:
                text = gettext("Not checked: a block or a ban on any other address than %(address)s.")
                yield text % {"address": address}
            else:
                yield gettext("Not checked: a block or a ban on the address that they call from.")
        shedding = [rule.name for rule in self.customer_limits.rules if rule.sheds_load]
        latest = (
            shedding
            and primary(Violation).filter(subject="", limit_name__in=shedding).order_by("-pk").first()
        )
        if latest and clock.now() - (at := round(to_milliseconds(latest.last_seen))) < DAY * 1000:
            text = gettext("The site was too busy on %(time)s. Whom it turned away then is not recorded.")
            yield text % {"time": describe_moment(at)}

    def _describe_refusing(self, check: Check) -> str:
        rule = check.rule
        values = {"name": rule.name, "rate": describe_rule(rule), "when": describe_wait(check)}
        if rule.sheds_load:
            return (
                gettext("Refused now, through no fault of theirs: the site is too busy (“%(name)s”).")
                % values
            )
        text = gettext("Refused now by “%(name)s” (%(rate)s): %(when)s.")
        if smaller_call_fits(check):
            text = gettext(
                "Refused now by “%(name)s” (%(rate)s), if a call asks for %(cost)s: %(when)s. "
                "One of up to %(left)s would fit."
            )
        sentence = text % {
            **values,
            "cost": describe_number(check.operation.cost),
            "left": describe_number(_room_left(check)),
        }
        if rule.per.text == "ip" and not self.caller.named.anonymous:
            sentence += " " + gettext("That is at the address %(address)s.") % {
                "address": self.caller.client.address
            }
        return sentence

    def _describe_passing(self) -> str:
        refusal, warnings = self.refusal, list(self._cost_warnings())
        if refusal and not self._can_repeat(refusal):
            first = gettext(
                "This page cannot tell whether that still holds, as it depends on who calls, and how."
            )
            if refusal.retry_at:
                is_over = refusal.retry_at <= clock.now()
                text = (
                    gettext("Their wait ended on %(time)s.")
                    if is_over
                    else gettext("They were told to wait until %(time)s.")
                )
                first += " " + text % {"time": describe_moment(refusal.retry_at)}
        elif refusal:
            first = gettext("Not refused now. The same call would pass.")
        elif warnings:
            first = gettext("No refusal is on record.")
        else:
            first = gettext("Not refused now. No refusal is on record.")
        return " ".join([first, *warnings])

    def _can_repeat(self, refusal: Event) -> bool:
        """Whether this page has been able to check the limit, block or ban that caused the refusal."""
        if refusal.name == BLOCKED or refusal.name.startswith("ban:"):
            return not refusal.member and (self.caller.client.address is not None or not may_bar_an_address())
        rules = [rule for rule in self.customer_limits.rules if rule.name == refusal.name and not rule.shadow]
        unasked = [
            each
            for each in rules
            if each.can_refuse and each not in (*self.customer_limits.lifted, *(self.checks or ()))
        ]
        return not (unasked or refusal.had_bad_credentials) and (
            bool(rules) or self.customer_limits.evaluation.book.has_had_limit(refusal.name)
        )

    def _cost_warnings(self) -> Iterator[str]:
        """Yields a sentence for each partly used limit that a more costly call might not fit."""
        evaluation = self.customer_limits.evaluation
        costs = [
            each.cost for slug in evaluation.matched.endpoints if (each := evaluation.book.endpoint(slug))
        ]
        for rule, check in (self.checks or {}).items():
            is_tight = rule.counts == "cost" and (check.decision().remaining or 0) < max(costs, default=1)
            if rule.is_stored and rule.can_refuse and check.used and (is_tight or rule.counts == "charges"):
                text = gettext("“%(name)s” has %(left)s left, so a call that needs more is refused.")
                yield text % {"name": rule.name, "left": describe_number(_room_left(check))}


def smaller_call_fits(check: Check) -> bool:
    return 0 < _room_left(check) < check.operation.cost


def describe_wait(check: Check) -> str:
    """Says when a limit that is refusing will admit a call, in agreement with Retry-After."""
    decision = check.decision()
    if decision.reason == "never_fits":
        return gettext("a call needs more credits") if check.has_credits else gettext("waiting will not help")
    if check.operation.spec.algorithm == CONCURRENCY:
        return gettext("the next call passes when a running one ends")
    if check.terms or decision.retry_after > LONG_WAIT:
        end = describe_moment(check.result.at + check.result.wait)
        return gettext("the next call passes on %(date)s") % {"date": end}
    return gettext("the next call passes in %(time)s") % {"time": rough_duration(decision.retry_after)}


def _room_left(check: Check) -> int:
    return (check.decision().remaining or 0) + (check.balance.overage_left if check.balance else 0)
