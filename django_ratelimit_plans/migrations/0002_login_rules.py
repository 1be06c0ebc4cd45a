from typing import Any

from django.db import migrations


def add_login_rules(apps: Any, schema_editor: Any) -> None:
    rules = apps.get_model("django_ratelimit_plans", "LoginRule").objects.using(
        schema_editor.connection.alias
    )
    for per, rate in {"username+ip": "5/m", "ip": "20/m", "username": "50/h"}.items():
        rules.get_or_create(per=per, action="lock", defaults={"rate": rate})


class Migration(migrations.Migration):
    dependencies = [("django_ratelimit_plans", "0001_initial")]
    operations = [
        migrations.RunPython(add_login_rules, migrations.RunPython.noop, hints={"model_name": "loginrule"})
    ]
