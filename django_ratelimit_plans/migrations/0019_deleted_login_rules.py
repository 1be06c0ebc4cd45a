"""A default login rule now applies even without a row, so one that a site has deleted is stored as off.

So is one that it has put in shadow.
"""

from typing import Any

from django.db import migrations

APP = "django_ratelimit_plans"


def keep_off(apps: Any, schema_editor: Any) -> None:
    rules = apps.get_model(APP, "LoginRule").objects.using(schema_editor.connection.alias)
    for per, rate in {"username+ip": "5/m", "ip": "20/m", "username": "50/h"}.items():
        if not rules.filter(per=per, action="lock").exclude(mode="shadow").exists():
            rules.create(per=per, rate=rate, mode="off")


class Migration(migrations.Migration):
    dependencies = [(APP, "0018_readable_times")]
    operations = [
        migrations.RunPython(keep_off, migrations.RunPython.noop, hints={"model_name": "loginrule"})
    ]
