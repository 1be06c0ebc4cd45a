"""Makes ids that differ in case or accent different on MySQL, and brings in dates that cannot be read back."""

from copy import copy
from datetime import UTC, datetime
from typing import Any

from django.conf import settings
from django.db import migrations

APP = "django_ratelimit_plans"
ID_FIELDS = {"subject", "payer", "member", "counted_as", "value"}
LATEST = datetime(9000, 1, 1)


def compare_ids_exactly(apps: Any, schema_editor: Any) -> None:
    """Each table is copied, one at a time. That holds up only the writes to it, which are tried again."""
    connection = schema_editor.connection
    if connection.vendor != "mysql":
        return
    for model in apps.get_app_config(APP).get_models():
        is_kept = not model._meta.proxy and model._meta.model_name != "quotausage"
        for field in model._meta.fields if is_kept else ():
            if field.name in ID_FIELDS:
                exact = copy(field)
                exact.db_collation = (
                    "utf8mb4_nopad_bin" if connection.mysql_is_mariadb else "utf8mb4_0900_bin"
                )
                schema_editor.alter_field(model, field, exact)


def bring_in_far_dates(apps: Any, schema_editor: Any) -> None:
    """West of UTC, the last day of the year 9999 is stored as one that Python does not have."""
    latest = LATEST.replace(tzinfo=UTC) if settings.USE_TZ else LATEST
    for name in ("AccessRule", "Assignment", "Override"):
        rows = apps.get_model(APP, name).objects.using(schema_editor.connection.alias)
        rows.filter(expires_at__gt=latest).update(expires_at=latest)


class Migration(migrations.Migration):
    atomic = False
    dependencies = [(APP, "0016_move_traffic")]
    operations = [
        migrations.RunPython(each, migrations.RunPython.noop, hints={"model_name": "assignment"})
        for each in (bring_in_far_dates, compare_ids_exactly)
    ]
