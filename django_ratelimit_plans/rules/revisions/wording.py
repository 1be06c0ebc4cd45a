"""Revisions in plain words."""

from typing import Any

from django.utils.translation import gettext

from ...models import LoginRule, Revision, RuleChange
from ...models.describing import (
    describe_duration,
    describe_key,
    describe_limit_rate,
    describe_number,
    describe_rate,
    describe_statuses,
)
from ..rules_file import MODELS
from .states import NAMING, REFERENCES, Values, defaults_of, differing_fields


def describe_origin(revision: Revision) -> str:
    """Says who made the revision and how, and which change it took back."""
    if revision.is_baseline:
        return gettext("The rules as they were when this record began")
    parts = [
        revision.author,
        str(revision.get_source_display()),
        gettext("undoing change %(number)d") % {"number": revision.undoes} if revision.undoes else "",
        gettext("going back to change %(number)d") % {"number": revision.restores}
        if revision.restores
        else "",
        gettext("with a correction of the bill") if revision.corrects_usage else "",
    ]
    return ", ".join(filter(None, parts))


def describe_change(change: RuleChange) -> str:
    before, after = change.before, change.after
    if before and after:
        text = gettext("%(rule)s was changed. %(details)s")
        differing = differing_fields(before, after)
        details = [
            f"{describe_field(change, name)}: {' → '.join(_old_and_new(change, name))}"
            for name in defaults_of(change.kind)  # for their order, which a database's JSON does not keep
            if name in differing and name not in NAMING
        ]
    else:
        text = (
            gettext("%(rule)s was added. %(details)s")
            if after
            else gettext("%(rule)s was deleted. %(details)s")
        )
        in_title = ("per", "rate", "action") if change.kind == "login_rules" else ()
        values, defaults = after or before or {}, defaults_of(change.kind)
        details = [
            f"{describe_field(change, name)}: {_value(change, values, name)}"
            for name in defaults
            if name not in ("name", "slug", "position", "plan", *NAMING, *in_title)
            and values.get(name, defaults[name]) != defaults[name]
        ]
    return (text % {"rule": title_of(change), "details": "; ".join(details)}).strip()


def title_of(change: RuleChange) -> str:
    """Returns the row's kind and its name before the change, such as Plan “Pro”."""
    values = change.before or change.after or {}
    if change.kind == "login_rules":
        name = str(LoginRule(per=values["per"], rate=values["rate"], action=values["action"]))
    else:
        name = values.get("name") or values["slug"]
    title = f"{str(MODELS[change.kind]._meta.verbose_name).capitalize()} “{name}”"
    return f"{title} ({_value(change, values, 'plan')})" if change.kind == "limits" else title


def describe_field(change: RuleChange, name: str) -> str:
    field: Any = MODELS[change.kind]._meta.get_field(name)
    return str(field.verbose_name).capitalize()


def _old_and_new(change: RuleChange, name: str) -> list[str]:
    """Describes both values.

    If they read the same, as 60/m and 60/60s do, it gives them as they were typed.
    """
    both = change.before or {}, change.after or {}
    words = [_value(change, values, name) for values in both]
    return words if words[0] != words[1] else [str(values[name]) for values in both]


def _value(change: RuleChange, values: Values, name: str) -> str:
    value = values[name]
    field: Any = MODELS[change.kind]._meta.get_field(name)
    if name in REFERENCES:
        nobody = gettext("everyone") if name == "plan" else gettext("the whole site")
        return str(change.titles.get(f"{name} {value}", value)) if value else nobody
    if value in (None, ""):
        return gettext("(empty)")
    if isinstance(value, bool):
        return gettext("yes") if value else gettext("no")
    if field.choices:
        return str(dict(field.choices).get(value, value)).partition(":")[0]
    if name == "rate":
        return (
            describe_limit_rate(value, values["algorithm"]) if "algorithm" in values else describe_rate(value)
        )
    if name in ("lockout", "max_lockout", "duration", "max_duration"):
        return describe_duration(value)
    if name in ("per", "refund_on"):  # only a limit's `per` has no choices
        return describe_key(value) if name == "per" else describe_statuses(value)
    if name in ("message", "description"):
        return f"“{value}”"
    return describe_number(value) if isinstance(value, int) else ", ".join(value.splitlines())
