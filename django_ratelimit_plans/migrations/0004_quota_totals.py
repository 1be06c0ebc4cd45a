from itertools import groupby, islice
from typing import Any

from django.db import migrations


def copy_checkpoints(apps: Any, schema_editor: Any) -> None:
    """Each quota counter's total starts as its latest checkpoint."""
    alias = schema_editor.connection.alias
    total = apps.get_model("django_ratelimit_plans", "QuotaTotal")
    days = apps.get_model("django_ratelimit_plans", "QuotaUsage").objects.using(alias).filter(stamp__gt=0)
    checkpoints = days.order_by("key", "-stamp").values_list("key", "total", "stamp").iterator()
    latest = (next(rows) for _, rows in groupby(checkpoints, key=lambda row: row[0]))
    while batch := [total(key=key, used=used, written_at=at) for key, used, at in islice(latest, 500)]:
        total.objects.using(alias).bulk_create(batch, ignore_conflicts=True)


class Migration(migrations.Migration):
    dependencies = [("django_ratelimit_plans", "0003_database_store_and_ledger")]
    operations = [
        migrations.RunPython(copy_checkpoints, migrations.RunPython.noop, hints={"model_name": "quotatotal"})
    ]
