"""Between the limiter's milliseconds and the datetimes in rows, with or without USE_TZ."""

from datetime import UTC, date, datetime

from django.conf import settings
from django.utils import timezone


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
