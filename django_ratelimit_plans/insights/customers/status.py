"""Whether a customer's calls are being refused now, by the same dry run as Explain makes.

The call in question is the one that was last refused: its route, its address and what it reserved. A limit
that this call does not meet is never blamed, however full it is.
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
from ...identity.caller import NamedCaller, is_key_of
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
from ..dry_run import describe_barrier, describe_closed_account, dry_run, may_bar_an_address, path_on
from .events import Event


class Status(NamedTuple):
    is_refused: bool
    sentence: str
    unchecked: str = ""


class NextCall:
    """What the customer's next call would meet.

    The call is taken to be like the one that was last refused. If none was, it may go to any endpoint that
    they have used. `checks` has their counter on every limit, but only those that refuse this call have a
    `wait`. It is None while the store is down.
    """

    def __init__(self, customer: NamedCaller, refusal: Event | None) -> None:
        self.caller, self.refusal = customer, refusal
        if refusal and refusal.recent_address and not customer.named.anonymous:
            self.caller = copy(customer)
            self.caller.client = client_at(refusal.recent_address)
        self.customer_limits = CustomerLimits(self.caller)
        self.closed_account = describe_closed_account(customer)
        self.checks: dict[Rule, Check] | None = None
        self.full_elsewhere: list[Check] = []  # their limits that have no room, but that this call misses
        self._met: list[Check] = []  # the checks of this call
        self._unknown: list[Rule] = []  # its limits whose counters only a real request could find
        # The limits of somebody who has signed in at an address are not those of the address.
        self._was_signed_in = bool(refusal and refusal.member and customer.named.anonymous)
        with suppress(StoreError):
            self._read_counters()

    def _read_counters(self) -> None:
        call = None if self._was_signed_in else self.refusal
        checks = self.customer_limits.next_request({call.name: call.cost} if call else {})
        full = [each for each in checks.values() if _refuses(each) and self._is_theirs(each.rule)]
        if call:
            self._repeat(call, checks)
        else:
            self._met = [each for each in full if each.used]
        refusing = {each.store_key: each for each in self._met if _refuses(each) and not self.closed_account}
        self.full_elsewhere = [each for each in full if not self._has_met(each.rule.name)]
        self.checks = {
            rule: refusing.pop(check.store_key, _without_wait(check)) for rule, check in checks.items()
        }
        self.checks |= {each.rule: each for each in refusing.values()}  # such as a limit in the site's code

    def _repeat(self, call: Event, checks: dict[Rule, Check]) -> None:
        """Finds the limits of the refused call. `checks` are those of all the customer's limits."""
        if path := path_on(call.route):
            address = "" if self.caller.named.anonymous else call.recent_address
            run = dry_run(call.method, path, self.caller.named, address, self.caller.user)
            for check in run.checks:
                # The log has no paths, so any parameter in this one is made up.
                if run.knows_counter(check.rule) and "url:" not in check.rule.per.text:
                    self._met.append(check)
                else:
                    self._unknown.append(check.rule)
        # The view does not run here, so a limit that only its code asks for is taken from the log.
        endpoint = self.customer_limits.evaluation.book.endpoint(call.endpoint)
        is_by_url = endpoint and (endpoint.paths or endpoint.views)
        if call.cost or not (is_by_url or self._has_met(call.name)):
            logged = [each for each in checks.values() if each.rule.name == call.name]
            if logged:
                self._met = [each for each in self._met if each.rule.name != call.name] + logged
            elif not self._has_met(call.name):
                self._unknown += self.customer_limits.evaluation.rules()

    def _has_met(self, name: str) -> bool:
        return any(each.rule.name == name for each in self._met)

    def _is_theirs(self, rule: Rule) -> bool:
        """Whether the limit is one that others cannot spend, or one that protects the whole site."""
        return rule.per.text == "subject" or is_key_of(rule.per.text, self.caller.named) or rule.sheds_load

    def refusing(self) -> Check | None:
        """The check that would refuse the call, or None."""
        full = filter(_refuses, (self.checks or {}).values())
        return max(full, key=lambda check: check.refusal_rank, default=None)

    def status(self) -> Status:
        evaluation = self.customer_limits.evaluation
        if self.closed_account:
            return Status(self.caller.user is not None, self.closed_account)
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
        return Status(
            False, " ".join([self._describe_passing(), *self._elsewhere()]), " ".join(self._unchecked())
        )

    def _unchecked(self) -> Iterator[str]:
        if not self.caller.named.anonymous and may_bar_an_address():
            if address := self.caller.client.address:
                text = gettext("Checked for %(address)s, where they were last refused.")
                yield text % {"address": address}
            else:
                yield gettext("To check for a block or a ban on their address, use “Explain a request”.")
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
        refusal = self.refusal
        if self._was_signed_in:
            return gettext(
                "Visitors here are not refused now. For whoever has signed in, see their own page."
            )
        if refusal is None:
            return (
                gettext("No refusal is on record.")
                if self.full_elsewhere
                else gettext("Their calls are passing.")
            )
        if self._can_repeat(refusal):
            # A call that was refused before its view ran has not shown how much it would reserve.
            may_reserve = not refusal.cost and any(rule.counts == "charges" for rule in self.checks or ())
            return (
                gettext("Not refused now.")
                if may_reserve
                else gettext("Not refused now. The same call would pass.")
            )
        unsure = gettext(
            "This page cannot tell whether that still holds, as it depends on who calls, and how."
        )
        if not refusal.retry_at:
            return unsure
        text = gettext("They were told to wait until %(time)s.")
        if refusal.retry_at <= clock.now():
            text = gettext("Their wait ended on %(time)s.")
        return " ".join([unsure, text % {"time": describe_moment(refusal.retry_at)}])

    def _can_repeat(self, refusal: Event) -> bool:
        """Whether this page has been able to check the limit, block or ban that caused the refusal."""
        if refusal.name == BLOCKED or refusal.name.startswith("ban:"):
            return not refusal.member and (self.caller.client.address is not None or not may_bar_an_address())
        if refusal.had_bad_credentials or any(
            rule.name == refusal.name and rule.can_refuse for rule in self._unknown
        ):
            return False
        # A stored limit that the call no longer meets has been lifted or deleted. One in code may be hidden
        # inside the view.
        return self._has_met(refusal.name) or self.customer_limits.evaluation.book.has_had_limit(refusal.name)

    def _elsewhere(self) -> Iterator[str]:
        for check in self.full_elsewhere:
            text = gettext("“%(name)s” has no room for calls to “%(endpoint)s”: %(when)s.")
            name = check.rule.name
            yield text % {"name": name, "endpoint": check.rule.endpoint or name, "when": describe_wait(check)}


def _refuses(check: Check) -> bool:
    return bool(check.result.wait) and check.rule.can_refuse and check.rule.blocks


def _without_wait(check: Check) -> Check:
    check = copy(check)
    check.result = check.result._replace(wait=0)
    return check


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
