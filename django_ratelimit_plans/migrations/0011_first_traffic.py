import time
from typing import Any

from django.db import migrations


def start_now(apps: Any, schema_editor: Any) -> None:
    """The quota periods that are under way will be seen only in part."""
    limits = apps.get_model("django_ratelimit_plans", "Limit").objects.using(schema_editor.connection.alias)
    limits.update(traffic_since=int(time.time() * 1000))


class Migration(migrations.Migration):
    dependencies = [("django_ratelimit_plans", "0010_traffic_and_shedding")]
    operations = [migrations.RunPython(start_now, migrations.RunPython.noop, hints={"model_name": "limit"})]
