"""Converts between the limiter's milliseconds and the datetimes in rows, with or without USE_TZ.

Without USE_TZ, a time in the hour that autumn repeats is stored as the first of the two.
"""

from datetime import UTC, date, datetime, timedelta

from django.conf import settings
from django.utils import timezone

from ..core.clock import EARLIEST, LATEST
from ..core.periods import midnight

SPANS = ("minute", "hour", "day")  # the lengths of time that a bar on the admin's overview can cover
QUARTER_HOUR = 900_000  # midnight falls on a quarter of an hour in every time zone
_EPOCH = datetime.fromtimestamp(0, UTC)


def to_datetime(milliseconds: int) -> datetime:
    moment = datetime.fromtimestamp(milliseconds / 1000, UTC)
    return moment if settings.USE_TZ else timezone.make_naive(moment, timezone.get_default_timezone())


def to_aware(milliseconds: float) -> datetime:
    """For the public functions, whose times are aware whatever USE_TZ says."""
    return _EPOCH + timedelta(milliseconds=round(milliseconds))


def check_moment(name: str, moment: object) -> int | None:
    """Validates the argument called `name`, and returns its time in milliseconds.

    A naive datetime is ambiguous, so it is accepted only if USE_TZ is off.
    """
    if moment is None:
        return None
    if not isinstance(moment, datetime):
        raise ValueError(f"`{name}` is a datetime, not {moment!r}.")
    if timezone.is_naive(moment):
        if settings.USE_TZ:
            raise ValueError(f"`{name}` is naive: {moment} has no time zone. Give it one, such as UTC.")
        moment = moment.replace(tzinfo=timezone.get_default_timezone())
    if not EARLIEST <= moment <= LATEST:
        raise ValueError(f"`{name}` must be from 1970-01-01 to 9000-01-01 (UTC), not {moment}.")
    return max((moment - _EPOCH) // timedelta(milliseconds=1), 1)  # 0 would read as no time at all


def storable_moment(name: str, moment: datetime | None) -> datetime | None:
    """Validates the argument called `name`, and returns it in the form that a row holds.

    As in Django, a naive datetime is taken to be in TIME_ZONE.
    """
    zone = timezone.get_default_timezone()
    if isinstance(moment, datetime) and timezone.is_naive(moment):
        moment = moment.replace(tzinfo=zone)
    check_moment(name, moment)
    return timezone.make_naive(moment, zone) if moment and not settings.USE_TZ else moment


def to_milliseconds(moment: datetime | None) -> float:
    """None, as in an empty `expires_at`, means never."""
    if moment is None:
        return float("inf")
    aware = moment if timezone.is_aware(moment) else moment.replace(tzinfo=timezone.get_default_timezone())
    return (aware - _EPOCH) / timedelta(milliseconds=1)


def local_day(milliseconds: int) -> date:
    return datetime.fromtimestamp(milliseconds // 1000, timezone.get_default_timezone()).date()


def start_of_day(day: date) -> int:
    return midnight(day, timezone.get_default_timezone())


def span_start(moment: datetime, span: str) -> datetime:
    """The start of the minute, hour, day or month in TIME_ZONE."""
    aware = timezone.is_aware(moment)
    local = moment.astimezone(timezone.get_default_timezone()) if aware else moment
    local = local.replace(second=0, microsecond=0)
    if span != "minute":
        local = local.replace(minute=0) if span == "hour" else local.replace(hour=0, minute=0, fold=0)
    if span == "month":
        local = local.replace(day=1)
    return local.astimezone(UTC) if aware else local
