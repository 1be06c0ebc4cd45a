"""The buttons on a customer's page.

Each returns a sentence that says what it did, or raises ValueError with one that says why it did nothing.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from django import forms
from django.contrib import messages
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from .. import api
from ..core import clock
from ..core.errors import StoreError
from ..core.rates import DAY, MAX_AMOUNT, write_rate
from ..db.times import to_datetime
from ..identity.caller import NamedCaller, is_key_of
from ..limiter.standing import Standing
from ..models import Assignment, Customer, Override, Plan
from ..models.base import primary
from ..policy.rule import Rule
from .base import has_perms, log_action, username_of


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


def belongs_to_organisation(rule: Rule, customer: NamedCaller) -> bool:
    """Whether the customer is a member, and only the organisation's page can change this limit."""
    return customer.subject.id != customer.named.id and rule.per.text != "user"


def can_raise(rule: Rule, customer: NamedCaller) -> bool:
    return rule.spec is not None and not rule.shadow and not belongs_to_organisation(rule, customer)


def can_reset(rule: Rule, customer: NamedCaller) -> bool:
    return (
        is_key_of(rule.per.text, customer.named)
        and not rule.shadow
        and not belongs_to_organisation(rule, customer)
    )


def perform(name: str, request: Any, customer: NamedCaller) -> None:
    try:
        done = ACTIONS[name].run(request, customer)
    except ValueError as error:
        messages.error(request, str(error))
    else:
        log_action(request, Customer, customer.named.id, customer.named.label or customer.named.id, done)


def _change_plan(request: Any, customer: NamedCaller) -> str:
    given = _cleaned(PlanForm(request.POST))
    plan, days = given["plan"], given["days"]
    if days and not plan:
        raise ValueError(gettext("Choose a plan."))
    api.set_plan(customer.named, plan, expires_at=days and _in_days(days))
    if days:
        return gettext("Started a trial of %(plan)s. Days: %(days)d.") % {"plan": plan, "days": days}
    trials = primary(Assignment).filter(subject=customer.named.id).exclude(expires_at=None)
    trials.delete()  # or the trial would hide the change
    return gettext("Changed the plan to %(plan)s.") % {"plan": plan or gettext("the default")}


def _raise(request: Any, customer: NamedCaller) -> str:
    given, until = _cleaned(RaiseForm(request.POST)), _in_days(1)
    name = given["name"]
    spec = next((rule.spec for rule in _rules_named(name, customer) if can_raise(rule, customer)), None)
    if spec is None:
        raise ValueError(gettext("That limit no longer applies to this customer."))
    if given["amount"] <= spec.amount:
        raise ValueError(gettext("Give an amount above the present %(amount)d.") % {"amount": spec.amount})
    current = (
        primary(Override).filter(subject=customer.named.id, name=name, expires_at__gt=_in_days(0)).first()
    )
    if current and (current.expires_at > until or not has_perms(request, "change_override")):
        raise ValueError(gettext("This limit already has an override that expires. Edit that instead."))
    rate = write_rate(given["amount"], spec)
    api.set_override(customer.named, name, rate, expires_at=until, author=username_of(request))
    return gettext("Set “%(name)s” to %(rate)s for 24 hours.") % {"name": name, "rate": rate}


def _reset(request: Any, customer: NamedCaller) -> str:
    name = request.POST.get("name", "")
    if not any(can_reset(rule, customer) for rule in _rules_named(name, customer)):
        raise ValueError(gettext("Nothing was reset."))
    try:
        api.reset(customer.named, name)
    except StoreError as error:
        raise ValueError(gettext("Nothing was reset.")) from error
    return gettext("Reset “%(name)s”.") % {"name": name}


def _block(request: Any, customer: NamedCaller) -> str:
    api.block(customer.named, reason=_cleaned(BlockForm(request.POST))["reason"])
    return gettext("Blocked.")


def _unblock(request: Any, customer: NamedCaller) -> str:
    api.unblock(customer.named)
    return gettext("Unblocked.")


def _rules_named(name: str, customer: NamedCaller) -> list[Rule]:
    return [rule for rule in Standing(customer).rules if rule.name == name]


def _in_days(days: int) -> Any:
    return to_datetime(clock.now() + days * DAY * 1000)


def _cleaned(form: forms.Form) -> dict[str, Any]:
    for field in form:
        if field.errors:
            raise ValueError(f"{field.label}: {field.errors[0]}")
    return form.cleaned_data


class Action(NamedTuple):
    run: Callable[[Any, NamedCaller], str]
    permission: str


# Each gets the URL <customer>/<name>/. A new one also needs its form in the template customer.html.
ACTIONS = {
    "plan": Action(_change_plan, "change_assignment"),
    "raise": Action(_raise, "add_override"),
    "reset": Action(_reset, "reset_counter"),
    "block": Action(_block, "add_accessrule"),
    "unblock": Action(_unblock, "delete_accessrule"),
}
