"""The buttons on a customer's page, which ACTIONS lists at the end of this module.

Each button's function returns a sentence that says what it did. If it does nothing, it raises AlreadySo,
AskFirst or ValueError, with a sentence that says why.
"""

from collections.abc import Callable, Iterable
from datetime import timedelta
from secrets import token_hex
from typing import Any, NamedTuple

from django import forms
from django.http import HttpResponse
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ... import api
from ...billing import credits
from ...core import clock
from ...core.addresses import parse_network
from ...core.errors import StoreError
from ...core.rates import DAY, MAX_AMOUNT, parse_rate, write_rate
from ...core.subjects import is_user_id
from ...core.text import digest
from ...db.times import to_datetime
from ...identity.caller import NamedCaller, is_key_of
from ...identity.requests import client_of
from ...identity.users import labels_of
from ...insights.customers.events import latest_refusal
from ...insights.customers.status import NextCall
from ...limiter.check import Check
from ...limiter.rule import Rule
from ...models import AccessRule, Assignment, CreditGrant, Override, Plan
from ...models.base import primary
from ...models.customers import MAX_SEATS, live, now
from ...models.describing import describe_number, describe_spec
from ...quotas.customer_limits import CustomerLimits
from ...rules.access import access_rules_on, naming
from ...rules.names import NamesByKey, limit_names, plan_is_unknown
from ...rules.wording import describe_override
from ..base import CONFIRMED, BaseAdmin, has_perms, username_of

KEEP_TRIAL = "trial"
_SEATS_CHANGED = _("Their seats went from %(before)s to %(after)s.")
# A grant needs confirming if it is over this many times the customer's amount, or if they have no amount and
# it is over LARGE_GRANT.
MANY_TIMES, LARGE_GRANT = 10, 100_000


class PlanForm(forms.Form):
    plan = forms.ChoiceField(required=False, label=_("Plan"))
    days = forms.IntegerField(required=False, min_value=1, max_value=3650, label=_("Days, if it is a trial"))

    def offer_plans(self, trial: Assignment | None, offered: Iterable[Plan]) -> None:
        """Sets the choices. During a trial the first keeps the trial, since every other choice ends it."""
        keep = [(KEEP_TRIAL, gettext("%(plan)s, on trial") % {"plan": trial.plan})] if trial else []
        plans = [(plan.pk, str(plan)) for plan in offered]
        self.fields["plan"].choices = [*keep, ("", gettext("The default")), *plans]  # type: ignore[attr-defined]


class RaiseForm(forms.Form):
    name = forms.SlugField()
    amount = forms.IntegerField(min_value=1, max_value=MAX_AMOUNT, label=_("Amount"))


class QuotaForm(forms.Form):
    name = forms.ChoiceField(label=_("Quota"))
    # This token is new each time that the page is shown, so a double click or a reload acts only once.
    once = forms.SlugField(
        required=False, max_length=40, widget=forms.HiddenInput, initial=lambda: token_hex(6)
    )

    def __init__(self, names: list[str], *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.fields["name"].choices = [(name, name) for name in names]  # type: ignore[attr-defined]


class CreditsForm(QuotaForm):
    amount = forms.IntegerField(min_value=1, max_value=MAX_AMOUNT, label=_("Credits"))
    days = forms.IntegerField(required=False, min_value=1, max_value=3650, label=_("Days until they expire"))


class WaiverForm(QuotaForm):
    amount = forms.IntegerField(min_value=1, max_value=MAX_AMOUNT, label=_("Overage"))
    reason = forms.CharField(max_length=500, label=_("Reason"))


class SeatsForm(forms.Form):
    seats = forms.IntegerField(min_value=1, max_value=MAX_SEATS, label=_("Seats"))


class ReasonForm(forms.Form):
    """Every button takes a reason, which add_to_history() puts in the customer's history."""

    reason = forms.CharField(required=False, max_length=500, label=_("Reason"))


def belongs_to_organisation(rule: Rule, customer: NamedCaller) -> bool:
    """Whether the customer is a member, and only the organisation's page can change this limit."""
    is_own_share = rule.per.text != "subject" and is_key_of(rule.per.text, customer.named)
    return customer.subject.id != customer.named.id and not is_own_share


def can_raise(rule: Rule, customer: NamedCaller) -> bool:
    has_amount = rule.spec is not None and not rule.is_meter
    return has_amount and not rule.shadow and not belongs_to_organisation(rule, customer)


def can_reset(rule: Rule, customer: NamedCaller) -> bool:
    return (
        is_key_of(rule.per.text, customer.named)
        and not rule.shadow
        and not belongs_to_organisation(rule, customer)
    )


class AlreadySo(Exception):
    """There was nothing to do, as on the second request of a double click. No history is written."""


class AskFirst(Exception):
    """The action needs confirming, and the exception's text is the question.

    If the person agrees, the form is posted again with the digest() of the question.
    """

    def page(self, admin: BaseAdmin, request: Any, back: str) -> HttpResponse:
        return admin.ask(request, [{"text": str(self), "is_risky": True}], digest(self), back)


def ask_first(request: Any, question: str) -> None:
    """Raises AskFirst, unless there is no question or the person has agreed to it."""
    if question and request.POST.get(CONFIRMED) != digest(question):
        raise AskFirst(question)


def question_before_block(request: Any, subject_id: str, network: str = "") -> str:
    """What to ask if the block would stop many people or the person who makes it. Otherwise it is empty."""
    own, values = client_of(request.META), {"name": network or subject_id.removeprefix("ip:")}
    if subject_id == own.id or (network and own.address and own.address in parse_network(network)):
        text = gettext("You are at %(name)s yourself. This blocks you, and everyone who shares your address.")
    elif network or subject_id.startswith(("ip:", "key:")) or is_user_id(subject_id):
        return ""
    else:
        values["name"] = labels_of([subject_id]).get(subject_id) or subject_id
        text = gettext("This blocks every user and API key of %(name)s.")
    return text % values


def subscription_row(subject_id: str) -> Any:
    """The customer's lasting assignment as it holds now, which has their seats, or else a blank one."""
    row = primary(Assignment).filter(subject=subject_id, expires_at=None).first() or Assignment()
    if row.has_ended:
        row.apply_ending()
    return row


def check_is_no_member(customer: NamedCaller) -> None:
    """Raises ValueError if the customer spends an organisation's allowance, and has no other."""
    if customer.is_only_a_member:
        text = gettext(
            "%(member)s spends the allowance of %(organisation)s, so this would have no effect. Do it there."
        )
        names = [
            f"{each.label} ({each.id})" if each.label else each.id
            for each in (customer.named, customer.subject)
        ]
        raise ValueError(text % {"member": names[0], "organisation": names[1]})


def _change_plan(request: Any, customer: NamedCaller) -> str:
    check_is_no_member(customer)
    assignments = live(primary(Assignment)).filter(subject=customer.named.id)
    form, trial = PlanForm(request.POST), assignments.exclude(expires_at=None).first()
    if request.POST.get("plan") == KEEP_TRIAL and not trial:
        raise AlreadySo(gettext("The trial has ended."))
    form.offer_plans(trial, primary(Plan))
    given = _cleaned(form)
    days, keeps_trial = given["days"], given["plan"] == KEEP_TRIAL
    plan = trial.plan if keeps_trial else primary(Plan).filter(pk=given["plan"] or 0).first()
    if days and not plan:
        raise ValueError(gettext("Choose a plan."))
    if days:
        until = _in_days(days)
        if assignments.filter(plan=plan, expires_at__range=(until - timedelta(minutes=1), until)).exists():
            raise AlreadySo(gettext("That trial has been started."))
        api.set_plan(customer.named, plan, expires_at=until)
        return gettext("Started a trial of %(plan)s. Days: %(days)d.") % {"plan": plan, "days": days}
    permanent = subscription_row(customer.named.id)  # this applies again when any trial ends
    is_permanent_plan = plan == permanent.plan
    if keeps_trial or (is_permanent_plan and not trial):
        raise AlreadySo(gettext("That is their plan already, so nothing was changed."))
    if is_permanent_plan:
        return _end_trial(request, customer)
    if plan and (ending := assignments.filter(ends_at__gt=now()).first()):
        ending.plan = plan  # set_plan() would undo their cancellation
        ending.save()
    else:
        api.set_plan(customer.named, plan)
    assignments.exclude(expires_at=None).delete()  # or the trial would hide the change
    done = gettext("Changed the plan to %(plan)s.") % {"plan": plan or gettext("the default")}
    if (seats := subscription_row(customer.named.id).quantity) != permanent.quantity:
        done += " " + _SEATS_CHANGED % {"before": permanent.quantity, "after": seats}
    return done


def _set_seats(request: Any, customer: NamedCaller) -> str:
    check_is_no_member(customer)
    seats, row = _cleaned(SeatsForm(request.POST))["seats"], subscription_row(customer.named.id)
    if not row.plan:
        raise ValueError(gettext("Give them a plan first. A trial or the default plan has no seats to set."))
    if seats == row.quantity:
        raise AlreadySo(gettext("They have that many seats already."))
    before, row.quantity = row.quantity, seats
    row.save()
    return _SEATS_CHANGED % {"before": before, "after": seats}


def _end_trial(request: Any, customer: NamedCaller) -> str:
    trial = live(primary(Assignment)).filter(subject=customer.named.id).exclude(expires_at=None).first()
    if trial is None:
        raise AlreadySo(gettext("The trial has ended."))
    trial.expires_at = now()  # the row stays, as it may hold their billing day
    trial.save()
    return gettext("Ended the trial of %(plan)s.") % {"plan": trial.plan}


def _raise_limit(request: Any, customer: NamedCaller) -> str:
    given, until = _cleaned(RaiseForm(request.POST)), _in_days(1)
    call = NextCall(customer, latest_refusal(customer))
    name, amount, customer_limits = given["name"], given["amount"], call.customer_limits
    if plan_is_unknown(customer, customer_limits.evaluation):
        raise ValueError(gettext("Unknown: no request has shown this customer's plan yet."))
    rule = next(
        (rule for rule in customer_limits.rules if rule.name == name and can_raise(rule, customer)), None
    )
    if rule is None or rule.spec is None:
        raise ValueError(gettext("That limit no longer applies to this customer."))
    rate = write_rate(amount, rule.spec)
    current = (
        live(primary(Override)).filter(subject=customer.named.id, name=name).exclude(expires_at=None).first()
    )
    if current and current.rate == rate:
        raise AlreadySo(gettext("“%(name)s” has been raised to that already.") % {"name": name})
    if amount <= rule.spec.amount:
        raise ValueError(
            gettext("Give an amount above the present %(amount)d.") % {"amount": rule.spec.amount}
        )
    check = (call.checks or {}).get(rule)
    if check and rule.can_refuse and _room_under(amount, check) < check.operation.cost:
        text = gettext(
            "They have used %(used)d already, and a call takes %(cost)d, so they would still be refused. "
            "Give more than that."
        )
        raise ValueError(text % {"used": check.result.used, "cost": check.operation.cost})
    if current and (current.expires_at > until or not has_perms(request, "change_override")):
        raise ValueError(
            gettext("They already have a custom limit of that name that expires. Edit that instead.")
        )
    details = {"reason": reason_of(request), "author": username_of(request)}
    api.set_override(customer.named, name, rate, expires_at=until, only_raises=True, **details)
    words = describe_spec(rule.overridden(parse_rate(rate)).spec)
    return gettext("Set “%(name)s” to %(rate)s for 24 hours.") % {"name": name, "rate": words}


def _room_under(amount: int, check: Check) -> int:
    """What would be left of a limit if it had that amount."""
    balance = check.balance
    if balance is None:
        return amount - check.used
    left = max(amount - balance.drawn, 0) + balance.credits - balance.owed
    return (max(left, 0) if check.rule.soft else left) + balance.overage_left - check.result.held


def _take_back_override(request: Any, customer: NamedCaller) -> str:
    row = _chosen_row(request, customer, Override, "override")
    if row is None:
        raise AlreadySo(gettext("That custom limit has been taken back."))
    row.delete()
    return gettext("Took back the custom limit on “%(name)s”, %(rate)s.") % {
        "name": row.name,
        "rate": describe_override(row),
    } + former_reasons([row])


def _grant_credits(request: Any, customer: NamedCaller) -> str:
    given = _cleaned(CreditsForm(limit_names(), request.POST))
    _ask_if_large(request, customer, given["name"], given["amount"])
    reference = f"admin-{given['once']}-{given['amount']}" if given["once"] else None
    end = given["days"] and clock.now() + given["days"] * DAY * 1000
    if not credits.grant(customer, given["name"], given["amount"], reference, end, username_of(request)):
        raise AlreadySo(gettext("Those credits have been granted."))
    return gettext("Granted %(amount)d credits on “%(name)s”.") % given


def _ask_if_large(request: Any, customer: NamedCaller, name: str, amount: int) -> None:
    rules = [rule for rule in CustomerLimits(customer, name).rules if rule.name == name and not rule.shadow]
    usual = max((rule.spec.amount for rule in rules if rule.spec and not rule.is_meter), default=0)
    values = {"amount": describe_number(amount), "name": name, "usual": describe_number(usual)}
    if usual and amount > MANY_TIMES * usual:
        text = gettext("%(amount)s credits on “%(name)s” is many times the %(usual)s that they have.")
        ask_first(request, text % values)
    elif not usual and amount > LARGE_GRANT:
        ask_first(request, gettext("%(amount)s credits on “%(name)s” is a very large grant.") % values)


def _revoke_credits(request: Any, customer: NamedCaller) -> str:
    row = _chosen_row(request, customer, CreditGrant, "grant")
    if not (unspent := row and credits.revoke(row)):
        raise AlreadySo(gettext("Nothing is left of that grant."))
    return gettext("Revoked %(amount)d unspent credits on “%(name)s”.") % {
        "amount": unspent,
        "name": NamesByKey()[row.limit_key],
    }


def _waive_overage(request: Any, customer: NamedCaller) -> str:
    # A deleted limit's overage is still invoiced, so the name need not be that of a present one.
    given = _cleaned(WaiverForm([request.POST.get("name", "")], request.POST))
    reference = f"admin-{given['once'] or token_hex(6)}-{given['amount']}"
    details = {"reference": reference, "reason": given["reason"], "author": username_of(request)}
    if not api.waive(customer.named, given["name"], given["amount"], **details):
        raise AlreadySo(gettext("That overage has been waived."))
    return gettext("Waived %(amount)d of overage on “%(name)s”.") % given


def _reset(request: Any, customer: NamedCaller) -> str:
    name = request.POST.get("name", "")
    rules = [rule for rule in CustomerLimits(customer).rules if rule.name == name]
    if not any(can_reset(rule, customer) for rule in rules):
        raise ValueError(gettext("Nothing was reset."))
    try:
        api.reset(customer.named, name)
    except StoreError as error:
        raise ValueError(gettext("Nothing was reset.")) from error
    done = gettext("Reset “%(name)s”.") % {"name": name}
    if any(rule.soft for rule in rules):
        done += " " + gettext("Any overage so far will still be invoiced.")
    return done


def _block(request: Any, customer: NamedCaller) -> str:
    if primary(AccessRule).filter(naming(customer.named.id), action="block", expires_at=None).exists():
        raise AlreadySo(gettext("Blocked."))
    ask_first(request, question_before_block(request, customer.named.id))
    api.block(customer.named, reason=reason_of(request))
    return gettext("Blocked.")


def _unblock(request: Any, customer: NamedCaller) -> str:
    reasons = former_reasons(primary(AccessRule).filter(naming(customer.named.id), action="block"))
    removed = api.unblock(customer.named)
    done = gettext("Unblocked.")
    if left := [rule.network or rule.subject for rule in access_rules_on(customer) if rule.action == "block"]:
        done = gettext("Their own block is gone, but the block on %(rules)s still holds.") % {
            "rules": ", ".join(left)
        }
    if not removed:
        raise AlreadySo(done)
    return done + reasons


def former_reasons(rows: Iterable[Any]) -> str:
    """Words to add to the history when rows are deleted, whose reasons would otherwise go with them."""
    text = " " + gettext("Its reason was “%(reason)s”.")
    return "".join(text % {"reason": row.reason} for row in rows if getattr(row, "reason", ""))


def reason_of(request: Any) -> str:
    """The reason that was typed. Raises ValueError if it cannot be stored."""
    return str(_cleaned(ReasonForm(request.POST))["reason"])


def _chosen_row(request: Any, customer: NamedCaller, model: Any, field: str) -> Any:
    """The customer's row whose pk the button has sent in that field, or None."""
    form = forms.Form(request.POST)
    form.fields[field] = forms.IntegerField(min_value=1, max_value=2**62)
    return primary(model).filter(subject=customer.named.id, pk=_cleaned(form)[field]).first()


def _in_days(days: int) -> Any:
    return to_datetime(clock.now() + days * DAY * 1000)


def _cleaned(form: forms.Form) -> dict[str, Any]:
    """The form's cleaned data. Raises ValueError with the first error if the form is not valid."""
    for field in form:
        if field.errors:
            raise ValueError(f"{field.label}: {field.errors[0]}")
    return form.cleaned_data


class Action(NamedTuple):
    run: Callable[[Any, NamedCaller], str]
    permission: str
    # Whether to run in a transaction. A reset does not: it changes the store too, which no rollback would
    # undo.
    edits_rows: bool = True


# Each gets the URL <customer>/<name>/. A new one also needs its form in one of the customer's templates.
ACTIONS = {
    "plan": Action(_change_plan, "change_assignment"),
    "seats": Action(_set_seats, "change_assignment"),
    "end-trial": Action(_end_trial, "change_assignment"),
    "take-back": Action(_take_back_override, "delete_override"),
    "raise": Action(_raise_limit, "add_override"),
    "grant": Action(_grant_credits, "grant_credits"),
    "revoke": Action(_revoke_credits, "grant_credits"),
    "waive": Action(_waive_overage, "waive_overage"),
    "reset": Action(_reset, "reset_counter", edits_rows=False),
    "block": Action(_block, "add_accessrule"),
    "unblock": Action(_unblock, "delete_accessrule"),
}
