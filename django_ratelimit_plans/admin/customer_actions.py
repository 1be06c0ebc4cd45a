"""The buttons on a customer's page. Each returns a sentence that says what it did."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from django import forms
from django.contrib import messages
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from .. import subjects
from ..core import clock
from ..core.rates import DAY, MAX_AMOUNT, write_rate
from ..identity.subject import Subject
from ..limiter.counters import rules_for
from ..models import AccessRule, Assignment, Customer, Override, Plan
from ..models.base import primary
from ..models.times import to_datetime
from ..policy.rule import Rule
from ..stores import StoreError
from .base import may, record, username_of


@dataclass
class Account:
    subject: Subject
    payer: Subject  # the subject itself, or a user's organisation
    user: Any

    def rules(self) -> Sequence[Rule]:
        rules = rules_for(self.payer, self.user)
        return (
            rules if self.payer.id == self.subject.id else [rule for rule in rules if rule.per.text == "user"]
        )


class PlanForm(forms.Form):
    plan = forms.ModelChoiceField(
        Plan.objects.all(), required=False, label=_("Plan"), empty_label=_("The default")
    )
    days = forms.IntegerField(required=False, min_value=1, max_value=3650, label=_("Trial days"))


class RaiseForm(forms.Form):
    name = forms.SlugField()
    amount = forms.IntegerField(min_value=1, max_value=MAX_AMOUNT, label=_("Amount"))


class BlockForm(forms.Form):
    reason = forms.CharField(required=False, max_length=500, label=_("Reason"))


def perform(name: str, request: Any, account: Account) -> None:
    try:
        done = ACTIONS[name][0](request, account)
    except ValueError as error:
        messages.error(request, str(error))
    except StoreError:
        messages.error(request, gettext("Nothing was reset."))
    else:
        record(request, Customer, account.subject.id, account.subject.label or account.subject.id, done)


def _change_plan(request: Any, account: Account) -> str:
    given = _cleaned(PlanForm(request.POST))
    plan, days = given["plan"], given["days"]
    if days and not plan:
        raise ValueError(gettext("Choose a plan."))
    subjects.set_plan(account.subject, plan, expires_at=days and _in_days(days))
    if days:
        return gettext("Started a trial of %(plan)s. Days: %(days)d.") % {"plan": plan, "days": days}
    primary(Assignment).filter(subject=account.subject.id, slot=1).delete()  # a trial would hide the change
    return gettext("Changed the plan to %(plan)s.") % {"plan": plan or gettext("the default")}


def _raise(request: Any, account: Account) -> str:
    given, until = _cleaned(RaiseForm(request.POST)), _in_days(1)
    name = given["name"]
    meter = next((rule.meter for rule in account.rules() if rule.name == name and not rule.shadow), None)
    if meter is None:
        raise ValueError(gettext("That limit no longer applies to this customer."))
    if given["amount"] <= meter.amount:
        raise ValueError(gettext("Give an amount above the present %(amount)d.") % {"amount": meter.amount})
    current = (
        primary(Override).filter(subject=account.subject.id, name=name, expires_at__gt=_in_days(0)).first()
    )
    if current and (current.expires_at > until or not may(request, "change_override")):
        raise ValueError(gettext("This limit already has an override that expires. Edit that instead."))
    rate = write_rate(given["amount"], meter)
    subjects.set_override(account.subject, name, rate, expires_at=until, author=username_of(request))
    return gettext("Set “%(name)s” to %(rate)s for 24 hours.") % {"name": name, "rate": rate}


def _reset(request: Any, account: Account) -> str:
    name = request.POST.get("name", "")
    if not any(rule.name == name and rule.per.belongs_to(account.subject) for rule in account.rules()):
        raise ValueError(gettext("Nothing was reset."))
    subjects.reset(account.subject, name)
    return gettext("Reset “%(name)s”.") % {"name": name}


def _block(request: Any, account: Account) -> str:
    reason = _cleaned(BlockForm(request.POST))["reason"]
    if not primary(AccessRule).filter(subject=account.subject.id, action="block", expires_at=None).exists():
        AccessRule(subject=account.subject.id, action="block", reason=reason).save()
    return gettext("Blocked.")


def _unblock(request: Any, account: Account) -> str:
    primary(AccessRule).filter(subject=account.subject.id, action="block").delete()
    return gettext("Unblocked.")


def _in_days(days: int) -> Any:
    return to_datetime(clock.now() + days * DAY * 1000)


def _cleaned(form: forms.Form) -> dict[str, Any]:
    for field in form:
        if field.errors:
            raise ValueError(f"{field.label}: {field.errors[0]}")
    return form.cleaned_data


# Each with the permission that it needs.
ACTIONS: dict[str, tuple[Callable[[Any, Account], str], str]] = {
    "plan": (_change_plan, "change_assignment"),
    "raise": (_raise, "add_override"),
    "reset": (_reset, "reset_counter"),
    "block": (_block, "add_accessrule"),
    "unblock": (_unblock, "delete_accessrule"),
}
