"""A customer's first page: what is wrong now, their plan, and their limits.

insights/customers/status.py decides what refuses them. This module chooses the buttons beside that.
"""

from typing import Any

from django.http import HttpRequest

from ...bans.gate import live_bans
from ...billing.period_bills import PeriodBill, bills_of
from ...core.errors import StoreError
from ...db.rows import group_by
from ...db.times import to_datetime, to_milliseconds
from ...identity.caller import NamedCaller
from ...identity.requests import client_at
from ...insights.customers.events import Events, latest_events, violations_of
from ...insights.customers.status import NextCall, Status
from ...insights.explain_login import explain_login
from ...limiter.check import Check
from ...login.locks import current_locks, index_of
from ...models import AccessRule, Assignment, Override, Plan
from ...models.base import primary
from ...models.customers import live
from ...models.describing import describe_key, rough_duration
from ...quotas.customer_limits import CustomerLimits
from ...rules.access import access_rules_on, naming
from ...rules.cache import rule_cache
from ...rules.names import plan_is_unknown
from ...rules.wording import (
    describe_as_of,
    describe_override,
    describe_plan_reason,
    describe_rule,
    describe_source,
)
from ...subscriptions.assigning import subscription_of
from ..bans import ban_rows
from ..base import BaseAdmin
from ..login import lock_rows
from .customer_actions import (
    KEEP_TRIAL,
    PlanForm,
    SeatsForm,
    belongs_to_organisation,
    can_raise,
    can_reset,
    subscription_row,
)
from .customer_billing import grant_form, read_customer_ledgers, to_be_invoiced
from .explain import AddressForm


def summary_page(
    admin: BaseAdmin, request: HttpRequest, customer: NamedCaller, bills: list[PeriodBill]
) -> dict[str, Any]:
    """The context for customer.html."""
    named, subject = customer.named, customer.subject
    events = latest_events(customer, violations_of(named))
    call = NextCall(customer, events.refusal)
    status, customer_limits, access_rules = call.status(), call.customer_limits, access_rules_on(call.caller)
    is_unknown = plan_is_unknown(customer, customer_limits.evaluation)
    bans = ban_rows(admin, live_bans().filter(subject__in=[named.id, subject.id, call.caller.client.id]), 20)
    is_blocked = any(rule.action == "block" for rule in access_rules)
    shared = bills_of(read_customer_ledgers(subject.id)) if subject.id != named.id else []
    due = group_by(to_be_invoiced([*bills, *shared]), lambda each: each.name)
    limits = [] if is_unknown else _limit_rows(customer, call, due)
    refusing = next((row for row in limits if row["is_refusing"] and not row["rule"].sheds_load), None)
    return {
        "events": events,
        "status": status,
        "own_status": customer.has_own_allowance
        and NextCall(NamedCaller(named, user=customer.user), None).status(),
        # Raising a limit would not help somebody who is blocked or banned.
        "to_mend": status.is_refused and not (is_blocked or bans) and refusing,
        "bans": bans,
        "access_rules": access_rules,
        "has_own_block": is_blocked
        and bool(live(primary(AccessRule)).filter(naming(named.id), action="block")),
        **_login_section(admin, request, customer, events, status),
        "is_unknown": is_unknown,
        "is_deleted": bool(call.closed_account) and customer.user is None,
        **_plan_section(customer, customer_limits),
        "limits": limits,
        "other_limits": [row for row in limits if not row["is_in_use"]],
        "raisable": [row for row in limits if row.get("suggested_amount")],
        "resettable": [row for row in limits if row["resettable"]],
        "due": [each for some in due.values() for each in some],
        "overrides": [
            (row, describe_override(row)) for row in live(primary(Override)).filter(subject=named.id)
        ],
        "grant_form": grant_form(customer, _most_used_quota(call)),
    }


def _login_section(
    admin: BaseAdmin, request: HttpRequest, customer: NamedCaller, events: Events, status: Status
) -> dict[str, Any]:
    """The context for customer_login.html, which is folded away unless there is something to tell."""
    if customer.user is None and not customer.named.anonymous:  # an organisation or a key does not log in
        return {}
    is_asked, guess = "address" in request.GET, events.login.recent_address if events.login else ""
    form = AddressForm(request.GET if is_asked else {"address": guess})
    address = form.cleaned_data["address"] if form.is_valid() else ""
    login = explain_login(request, customer, address, is_guess=not is_asked)
    shown: dict[str, Any] = {}
    if login.causes and address and not customer.named.anonymous:
        shown["login_bans"] = ban_rows(admin, live_bans().filter(subject=client_at(address).id), 20)
    try:
        listed = [*current_locks(index_of(customer.named.id)), *(login.locks or ())]
        locks = lock_rows(admin, list({lock.group: (lock, left) for lock, left in listed}.values()))
    except StoreError:
        locks = None
    last_login = getattr(customer.user, "last_login", None)
    is_failing = guess and events.login and not (last_login and to_milliseconds(last_login) > events.login.at)
    is_wrong = bool(login.causes or locks or is_failing)
    return shown | {
        "last_login": last_login,
        "login": login,
        "login_is_open": is_asked or is_wrong,
        "login_is_first": is_asked or (is_wrong and not status.is_refused),
        "address_form": form,
        "locks": locks,
    }


def _plan_section(customer: NamedCaller, customer_limits: CustomerLimits) -> dict[str, Any]:
    book, choice = customer_limits.evaluation.book, customer_limits.evaluation.plan()
    plans = {plan.slug: plan for plan in book.plans}
    policy = rule_cache.subject_policy(book, customer.subject.id)
    subscription = subscription_of(customer_limits.evaluation)

    def plan_from(moment: Any) -> Plan | None:
        """The plan that they will have at that moment, or None if only the project's resolver could say."""
        later = book.plan_of(customer.subject, policy, round(moment.timestamp() * 1000))
        is_guess = customer.is_guess and later.reason in ("default", "resolver")
        return None if is_guess else plans.get(later.slug or "")

    changes = sorted({each for each in (subscription.trial_ends_at, subscription.ends_at) if each})
    trials = live(primary(Assignment)).filter(subject=customer.subject.id).exclude(expires_at=None)
    trial, permanent = trials.select_related("plan").first(), subscription_row(customer.subject.id)
    form = PlanForm(initial={"plan": KEEP_TRIAL if trial else permanent.plan_id or ""})
    has_seats = subscription.quantity > 1 or any(rule.per_seat for rule in customer_limits.rules)
    form.offer_plans(trial, book.plans)
    return {
        "plan": plans.get(choice.slug or ""),
        "why": describe_plan_reason(choice),
        "as_of": customer.as_of
        and (choice.reason in ("default", "resolver") or customer.subject.id != customer.named.id)
        and describe_as_of(customer.as_of),
        "subscription": subscription,
        "period": [_for_template(each) for each in (subscription.period_start, subscription.period_end)],
        "scheduled": [
            (_for_template(each), each == subscription.ends_at, plan_from(each)) for each in changes
        ],
        "can_end_trial": trial is not None,
        "plan_form": form,
        "has_seats": has_seats,
        "seats_form": has_seats and permanent.plan_id and SeatsForm(initial={"seats": permanent.quantity}),
    }


def _limit_rows(
    customer: NamedCaller, call: NextCall, due: dict[str, list[PeriodBill]]
) -> list[dict[str, Any]]:
    """A row for each limit, by name. Each takes its bills out of `due`, leaving any with no row."""
    customer_limits, checks, refusing = call.customer_limits, call.checks or {}, call.refusing()
    meters = {rule.name: check for rule, check in checks.items() if rule.is_meter}
    named = {rule.name for rule in customer_limits.rules if not rule.shadow}
    # A quota's usage is metered even on a plan that has no limit of that name.
    metered_only = [
        each.rule for name, each in meters.items() if name not in named and (each.used or each.credits_left)
    ]
    rows = []
    for rule in sorted((*customer_limits.rules, *metered_only), key=lambda rule: (rule.name, rule.shadow)):
        check = checks.get(rule) or (None if rule.shadow else meters.get(rule.name))
        row: dict[str, Any] = {
            "rule": rule,
            "check": check,
            "words": describe_rule(rule),
            "source": describe_source(rule),
            "key": describe_key(rule.per.text),
            "lifted": rule in customer_limits.lifted,
            "own": customer.owns(rule.per.text),
            "pooled": rule.per.text == "subject" and belongs_to_organisation(rule, customer),
            "resettable": check and check.used and can_reset(rule, customer),
            "is_refusing": refusing and refusing.rule == rule,
            "due": [] if rule.shadow else due.pop(rule.name, []),
        }
        has_use = check and not rule.shadow and (check.used or check.credits_left or row["is_refusing"])
        row["is_in_use"] = has_use or row["due"] or rule.source == "override"
        if check:
            row.update(
                used=check.used,
                address=rule.per.text == "ip" and not customer.named.anonymous and call.caller.client.address,
                capacity=None if check.rule.is_meter else check.operation.spec.capacity,
                resets=check.used and rough_duration(check.decision().reset),
            )
        if rule.spec and can_raise(rule, customer) and not row["lifted"]:
            needed = max(check.used, check.operation.cost) if check else 0
            row["suggested_amount"] = max(2 * rule.spec.amount, 2 * needed, 1)
        rows.append(row)
    return rows


def _most_used_quota(call: NextCall) -> str:
    """The name of the quota that refuses them, or else of the one that is nearest to it."""
    quotas = [each for each in (call.checks or {}).values() if each.balance and not each.rule.shadow]

    def nearness(check: Check) -> tuple[bool, float]:
        return bool(check.result.wait), check.used / max(check.balance.allowance if check.balance else 0, 1)

    return max(quotas, key=nearness).rule.name if quotas else ""


def _for_template(moment: Any) -> Any:
    """Converts an aware time to the project's kind. Without USE_TZ, a template would show it in UTC."""
    return to_datetime(round(moment.timestamp() * 1000))
