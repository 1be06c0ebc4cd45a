"""Starting a limit's record of traffic afresh, after an edit that makes the earlier traffic untrue."""

from typing import Any

from django.db.models.signals import pre_save

from ..core.errors import RuleError
from ..models import Endpoint, Limit
from ..models.base import primary
from ..models.subjects import now
from ..policy.rule import stored_rule


def connect() -> None:
    pre_save.connect(_before_limit_is_saved, Limit)
    pre_save.connect(_before_endpoint_is_saved, Endpoint)


def _before_limit_is_saved(instance: Any, raw: bool, **kwargs: object) -> None:
    if not raw:
        stored = primary(Limit).filter(pk=instance.pk).first()
        instance.traffic_since = stored.traffic_since if stored and _carries_on(stored, instance) else now()


def _carries_on(before: Limit, after: Limit) -> bool:
    """A lower amount does. A higher one does not, since what was refused before might fit now."""
    try:
        old, new = stored_rule(before), stored_rule(after)
    except RuleError:
        return False
    was_recording = before.mode != "off" and before.plan == after.plan
    return bool(
        was_recording
        and old.spec
        and new.spec
        and old.shape == new.shape
        and new.spec.amount <= old.spec.amount
    )


def _before_endpoint_is_saved(instance: Any, raw: bool, **kwargs: object) -> None:
    matching = {field: getattr(instance, field) for field in ("paths", "views", "methods", "cost", "exempt")}
    if instance.pk and not raw and not primary(Endpoint).filter(pk=instance.pk, **matching).exists():
        primary(Limit).filter(endpoint=instance.pk).update(traffic_since=now())
