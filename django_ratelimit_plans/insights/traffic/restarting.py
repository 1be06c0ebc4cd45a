"""Starting a limit's record of traffic afresh, after an edit that makes the earlier traffic untrue."""

from typing import Any

from django.db.models import BigIntegerField, F
from django.db.models.functions import Greatest
from django.db.models.signals import pre_save

from ...core import clock
from ...core.errors import RuleError
from ...models import Endpoint, Limit
from ...models.base import primary
from ...rules.limit_rows import stored_rule


def connect() -> None:
    pre_save.connect(_before_limit_is_saved, Limit)
    pre_save.connect(_before_endpoint_is_saved, Endpoint)


def _before_limit_is_saved(instance: Any, raw: bool, **kwargs: object) -> None:
    if raw:
        return
    stored = primary(Limit).filter(pk=instance.pk).first()
    if stored is None:
        instance.traffic_since = clock.now()
    elif _carries_on(stored, instance):
        instance.traffic_since = stored.traffic_since
    else:
        instance.traffic_since = max(clock.now(), stored.traffic_since + 1)
    if instance.update_same_name:  # the other limits of its name are about to get these values
        others = instance.others().filter(name=instance._renamed_from or instance.name)
        _restart(others.exclude(**{field: getattr(instance, field) for field in Limit.SHARED}))


def _restart(limits: Any) -> None:
    """The time must differ from the one before, even on a frozen clock."""
    limits.update(traffic_since=Greatest(F("traffic_since") + 1, clock.now(), output_field=BigIntegerField()))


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
        and old.traffic_fingerprint == new.traffic_fingerprint
        and new.spec.amount <= old.spec.amount
    )


def _before_endpoint_is_saved(instance: Any, raw: bool, **kwargs: object) -> None:
    matching = {field: getattr(instance, field) for field in ("paths", "views", "methods", "cost", "exempt")}
    if instance.pk and not raw and not primary(Endpoint).filter(pk=instance.pk, **matching).exists():
        _restart(primary(Limit).filter(endpoint=instance.pk))
