from typing import Any

from django.db import migrations

from ._frozen import digest

QUOTA, DAY = 6, 86_400_000


def mark_shadow_rows(apps: Any, schema_editor: Any) -> None:
    """A shadow quota counts the same requests as the real one. Only its key has said which it is."""
    rows = apps.get_model("django_ratelimit_plans", "QuotaUsage").objects.using(
        schema_editor.connection.alias
    )
    for name in list(rows.values_list("name", flat=True).distinct()):
        for window in (DAY, 7 * DAY, 31 * DAY):
            rows.filter(name=name, key__endswith=digest(name, QUOTA, window, True, size=6)).update(
                part="shadow"
            )


class Migration(migrations.Migration):
    dependencies = [("django_ratelimit_plans", "0007_overage_and_credits")]
    operations = [
        migrations.RunPython(mark_shadow_rows, migrations.RunPython.noop, hints={"model_name": "quotausage"})
    ]
