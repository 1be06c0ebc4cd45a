"""Mends the times that Python cannot read, which only raw SQL can have stored, and keeps new ones out."""

from datetime import UTC, datetime
from typing import Any

from django.conf import settings
from django.db import migrations

from ._readable_times import LATEST, IsOnTheCalendar, is_readable, readable_time

APP = "django_ratelimit_plans"
TIMES = [
    ("accessrule", "expires_at"),
    ("override", "expires_at"),
    *(("assignment", field) for field in ("expires_at", "anchor", "ends_at", "trial_ends_at")),
]


def mend_times(apps: Any, schema_editor: Any) -> None:
    """A time in the far future becomes the latest that we take. Any other becomes the earliest, and so has passed."""
    earliest, latest = (
        datetime(year, 1, 1, tzinfo=UTC if settings.USE_TZ else None) for year in (1970, 9000)
    )
    for name, field in TIMES:
        rows = apps.get_model(APP, name).objects.using(schema_editor.connection.alias)
        rows.filter(IsOnTheCalendar(field), **{f"{field}__gt": LATEST}).update(**{field: latest})
        rows.exclude(is_readable(field)).update(**{field: earliest})


ADD_CONSTRAINTS = [migrations.AddConstraint(name, readable_time(field, name)) for name, field in TIMES]


class Migration(migrations.Migration):
    atomic = False  # PostgreSQL may refuse to change rows and tables in one transaction
    dependencies = [(APP, "0017_names_to_keys")]
    operations = [
        migrations.RunPython(mend_times, migrations.RunPython.noop, hints={"model_name": "assignment"}),
        *ADD_CONSTRAINTS,
    ]
