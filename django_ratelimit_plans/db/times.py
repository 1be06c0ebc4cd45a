"""Between the limiter's milliseconds and the datetimes in rows, with or without USE_TZ."""

from datetime import UTC, date, datetime

from django.conf import settings
from django.utils import timezone

from ..core.periods import midnight

SPANS = ("minute", "hour", "day")  # of the overview's bars
QUARTER_HOUR = 900_000  # every time zone's midnight begins one


def to_datetime(milliseconds: int) -> datetime:
    moment = datetime.fromtimestamp(milliseconds / 1000, UTC)
    return moment if settings.USE_TZ else timezone.make_naive(moment, timezone.get_default_timezone())


def to_milliseconds(moment: datetime | None) -> float:
    """None, as in an empty `expires_at`, means never."""
    if moment is None:
        return float("inf")
    aware = moment if timezone.is_aware(moment) else moment.replace(tzinfo=timezone.get_default_timezone())
    return aware.timestamp() * 1000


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
