"""What follows from saving a limit: a new name keeps its key, and takes its overrides along."""

import secrets
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any

from django.db.models.signals import post_save, pre_save
from django.utils import timezone

from ..db.rows import replace_rows
from ..limiter.registry import named_rules
from ..models import Limit, Override, RenamedLimit
from ..models.base import primary
from ..models.rules.limits import unused_keys

# A change to any of these makes a shadow limit refuse other requests than it did.
_RESETS_SHADOW_REPORT = (
    "mode",
    "plan_id",
    "endpoint_id",
    "rate",
    "algorithm",
    "burst",
    "per",
    "counts",
    "refund_on",
    "per_seat",
)
MAX_FORMER_NAMES = 19

# Each is given the old name and the new one, and moves what its feature keeps under a limit's name.
followers: list[Callable[[str, str], None]] = []


def connect() -> None:
    pre_save.connect(_before_save, Limit)
    post_save.connect(_after_save, Limit)


def follow_new_name(old: str, new: str) -> None:
    # Each override is saved by itself, which tells the workers that have it cached.
    for override in primary(Override).filter(name=old):
        # One may be left over from an earlier limit that had the new name.
        override.others().filter(subject=override.subject, name=new, slot=override.slot).delete()
        override.name = new
        override.save_unchecked()
    for follow in followers:
        follow(old, new)


def former_names_of(name: str, old_name: str, earlier: str) -> str:
    """The value of `former_names` after a rename."""
    return " ".join(
        [each for each in dict.fromkeys([old_name, *earlier.split()]) if each != name][:MAX_FORMER_NAMES]
    )


def present_names(limits: Iterable[Limit]) -> dict[str, str]:
    """For each name that a limit has had, the one that it has now. The last to have had a name keeps it."""
    former = [(age, name, limit.name) for limit in limits for age, name in enumerate(_former_names(limit))]
    return {name: present for _, name, present in sorted(former, reverse=True)}


def _former_names(limit: Limit) -> list[str]:
    """Version 0.2.0 kept only the first, as the name of the counters. One that has a space was made up."""
    return [
        *limit.former_names.split(),
        *([limit.counter_name] if len(limit.counter_name.split()) == 1 else []),
    ]


def _before_save(instance: Any, raw: bool, **kwargs: object) -> None:
    instance._renamed_from = ""
    if raw:
        return
    stored = primary(Limit).filter(pk=instance.pk).first()
    if not stored or any(
        getattr(stored, field) != getattr(instance, field) for field in _RESETS_SHADOW_REPORT
    ):
        earliest = stored.shadow_since + timedelta(microseconds=1) if stored and stored.shadow_since else None
        instance.shadow_since = (
            max(filter(None, [timezone.now(), earliest])) if instance.mode == "shadow" else None
        )

    if not instance.is_named_already:
        _name_counters(instance, stored)


def _name_counters(instance: Any, stored: Limit | None) -> None:
    if stored and stored.name == instance.name:
        instance.counter_name, instance.former_names = stored.counter_name, stored.former_names
    elif sibling := instance.others().filter(name=instance.name).first():
        instance.counter_name, instance.former_names = sibling.counter_name, sibling.former_names
    elif stored and (instance.update_same_name or not instance.others().filter(name=stored.name).exists()):
        # A decorator that has the old name goes back to its own rate, and keeps that name's counters.
        is_in_code = not stored.counter_name and any(rule.name == stored.name for rule in named_rules())
        instance.counter_name = (
            _new_counter_name(instance) if is_in_code else stored.counter_name or stored.name
        )
        instance._renamed_from = stored.name
        instance.former_names = former_names_of(instance.name, stored.name, stored.former_names)
    else:  # it carries on from a deleted limit of its name, unless the name is the key of a renamed one
        key = next(iter(unused_keys(instance.name)), None) or _new_counter_name(instance)
        instance.counter_name, instance.former_names = "" if key == instance.name else key, ""


def _new_counter_name(limit: Limit) -> str:
    return f"{limit.name} {secrets.token_hex(4)}"


def _after_save(instance: Any, **kwargs: object) -> None:
    old, new = instance._renamed_from, instance.name
    if instance.update_same_name:
        shared = {field: getattr(instance, field) for field in Limit.SHARED}
        others = instance.others().filter(name=old or new)
        others.filter(mode="shadow").exclude(**shared).update(shadow_since=timezone.now())
        others.update(
            name=new, counter_name=instance.counter_name, former_names=instance.former_names, **shared
        )
    if instance.counter_name:
        replace_rows([RenamedLimit(key=instance.key, name=new)], ["key"], ["name"])
    else:  # the row stays, since a decorator's spare key depends on it
        primary(RenamedLimit).filter(key=new).update(name=new)
    if old:
        follow_new_name(old, new)
