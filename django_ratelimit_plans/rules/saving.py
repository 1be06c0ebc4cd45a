"""The signal handlers that run when a rule or one of a subject's rows is saved or deleted.

They tell the cache of the change, and keep a subject's earlier rows in a TermsChange. When a limit is
renamed, they keep its limit key and move its overrides to the new name.

A raw save, as by `loaddata`, only tells the cache. A dump has its own copy of whatever a save would write.
"""

import secrets
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from django.db.models.signals import post_delete, post_migrate, post_save, pre_delete, pre_save
from django.dispatch import receiver
from django.utils import timezone

from ..core import clock
from ..db.rows import replace_rows
from ..limiter.rule import named_rules
from ..models import (
    AccessRule,
    Assignment,
    BanRule,
    CreditGrant,
    Endpoint,
    Limit,
    LoginRule,
    OverageCap,
    Override,
    Plan,
    RenamedLimit,
    TermsChange,
)
from ..models.base import primary
from ..models.limits import unused_keys
from .cache import RULES, rule_cache
from .policy import PolicyRow, read_policy_rows

# A change to any of these fields makes a shadow limit refuse other requests than it did.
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

# Features add functions here. Each is called with an assignment that was saved or deleted, its subject's
# id, and the rows that this subject had before.
assignment_followers: list[Callable[[Assignment, str, list[PolicyRow]], None]] = []

# Features add functions here. Each is called with a limit's old name and its new one, and moves whatever
# its feature keeps under the old name.
followers: list[Callable[[str, str], None]] = []


def connect() -> None:
    for model in (Plan, Endpoint, Limit, LoginRule, AccessRule, BanRule):
        receiver([post_save, post_delete], sender=model)(_rule_changed)
    for subject_model in (Assignment, Override, CreditGrant, OverageCap):
        receiver([pre_save, pre_delete], sender=subject_model)(_before_subject_changes)
        receiver([post_save, post_delete], sender=subject_model)(_subject_changed)
    pre_save.connect(_before_save, Limit)
    post_save.connect(_after_save, Limit)
    post_migrate.connect(rule_cache.clear)  # `flush` sends it too, having emptied the tables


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
    """Returns the value of `former_names` after a rename."""
    return " ".join(
        [each for each in dict.fromkeys([old_name, *earlier.split()]) if each != name][:MAX_FORMER_NAMES]
    )


def _before_save(instance: Any, raw: bool, update_fields: Any, **kwargs: object) -> None:
    if raw:
        return
    instance._renamed_from = ""
    stored = primary(Limit).filter(pk=instance.pk).first()
    if not stored or any(
        getattr(stored, field) != getattr(instance, field) for field in _RESETS_SHADOW_REPORT
    ):
        earliest = stored.shadow_since + timedelta(milliseconds=1) if stored and stored.shadow_since else None
        instance.shadow_since = (
            max(filter(None, [timezone.now(), earliest])) if instance.mode == "shadow" else None
        )

    if not instance.is_named_already and (update_fields is None or "name" in update_fields):
        _name_counters(instance, stored)


def _name_counters(instance: Any, stored: Limit | None) -> None:
    """Sets the limit's `counter_name` and `former_names`, so that a rename keeps its counters."""
    if stored and stored.name == instance.name:
        instance.counter_name, instance.former_names = stored.counter_name, stored.former_names
    elif sibling := instance.others().filter(name=instance.name).first():
        instance.counter_name, instance.former_names = sibling.counter_name, sibling.former_names
    elif stored:
        # A decorator that has the old name goes back to its own rate, and keeps that name's counters.
        is_in_code = not stored.counter_name and any(rule.name == stored.name for rule in named_rules())
        instance.counter_name = (
            _new_counter_name(instance) if is_in_code else stored.counter_name or stored.name
        )
        instance._renamed_from = stored.name
        instance.former_names = former_names_of(instance.name, stored.name, stored.former_names)
    else:
        # A new limit carries on from a deleted one of its name, unless that name is a renamed limit's key.
        key = next(iter(unused_keys(instance.name)), None) or _new_counter_name(instance)
        instance.counter_name, instance.former_names = "" if key == instance.name else key, ""


def _new_counter_name(limit: Limit) -> str:
    return f"{limit.name} {secrets.token_hex(4)}"


def _after_save(instance: Any, raw: bool, update_fields: Any, **kwargs: object) -> None:
    """Gives the other limits of the name its new name and shared fields, and completes a rename."""
    if raw or (update_fields is not None and "name" not in update_fields):  # its name may be out of date
        return
    old, new = instance._renamed_from, instance.name
    if old or instance.update_same_name:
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


def _rule_changed(using: str, **kwargs: object) -> None:
    rule_cache.changed(RULES, using)


def _before_subject_changes(sender: Any, instance: Any, raw: bool = False, **kwargs: object) -> None:
    """Reads the subject's rows before an edit.

    If the edit moves the row to another subject, both are read.
    """
    may_move = instance.pk and not getattr(instance, "keeps_subject", False)
    stored = primary(sender).filter(pk=instance.pk).values_list("subject", flat=True) if may_move else ()
    instance._rows_before = {
        each: None if raw else read_policy_rows(each) for each in {instance.subject, *stored}
    }


def _subject_changed(sender: Any, instance: Any, using: str, **kwargs: object) -> None:
    """Records the edit. The TermsChange is written last, so a worker that sees its version sees the rest."""
    for subject_id, rows in instance._rows_before.items():
        if rows is not None:
            for follow in assignment_followers if sender is Assignment else ():
                follow(instance, subject_id, rows)
            TermsChange.objects.using(using).create(subject=subject_id, at=clock.now(), before=rows)
        rule_cache.changed(subject_id, using)
