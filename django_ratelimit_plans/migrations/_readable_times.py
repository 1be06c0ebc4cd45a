"""The constraint that keeps raw SQL from storing a time that Python cannot read, such as 'infinity'.

One such value would fail the query for all the rules. The models take the constraint from here, because
migrations may not import the package. Migration 0018 uses it, so it must never change.
"""

from typing import Any

from django.db.models import BooleanField, CheckConstraint, Func, Q, Value

# These are a little wider than what the models' clean() accepts, to allow for any time zone.
EARLIEST, LATEST = Value("1969-12-31"), Value("9000-01-03")


class IsOnTheCalendar(Func):
    """PostgreSQL sees to this itself. SQLite would store 30 February or any text, and MariaDB a day 0."""

    output_field = BooleanField()
    template = "(%(expressions)s IS NOT NULL)"

    def as_sqlite(self, compiler: Any, connection: Any, **options: Any) -> Any:
        day = "substr(%(expressions)s, 1, 10)"
        hour = "time(%(expressions)s) IS NOT NULL AND substr(%(expressions)s, 12, 2) < '24'"
        return self.as_sql(compiler, connection, template=f"(date({day}, '+0 days') IS {day} AND {hour})")

    def as_mysql(self, compiler: Any, connection: Any, **options: Any) -> Any:
        return self.as_sql(
            compiler, connection, template="(MONTH(%(expressions)s) * DAYOFMONTH(%(expressions)s) > 0)"
        )


def is_readable(field: str) -> Q:
    return Q(**{field: None}) | Q(IsOnTheCalendar(field), **{f"{field}__range": (EARLIEST, LATEST)})


def readable_time(field: str, model: str = "%(class)s") -> CheckConstraint:
    return CheckConstraint(condition=is_readable(field), name=f"ratelimit_{model}_{field}")
