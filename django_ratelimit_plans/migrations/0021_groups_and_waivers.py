"""Adds breakdowns, which take the place of the counts of members' requests, and waivers."""

import json
from collections import defaultdict
from copy import copy
from itertools import product
from typing import Any

import django.db.models.deletion
from django.db import migrations, models

APP = "django_ratelimit_plans"


def move_members(apps: Any, schema_editor: Any) -> None:
    """Turns each member's count of requests into their share of a quota, where the two must be the same.

    That is on a day when the organisation's usage of the quota equals its members' requests. A request with
    both a key and a user was counted for each, and now goes by its key.
    """
    counts, lines, groups = (
        apps.get_model(APP, name).objects.using(schema_editor.connection.alias)
        for name in ("MemberUsage", "UsageLine", "UsageGroup")
    )
    for subject in list(counts.values_list("subject", flat=True).distinct()):
        members, quotas, rows = defaultdict(dict), defaultdict(list), []  # type: ignore[var-annotated]
        for row in counts.filter(subject=subject):
            members[row.day][row.member] = row.requests
        for line in lines.filter(account__subject=subject, day__in=members).order_by("at", "pk"):
            quotas[line.account_id, line.day].append(line)
        for (_, day), of_day in quotas.items():
            keys = {member: count for member, count in members[day].items() if member.startswith("key:")}
            used = sum(line.used for line in of_day)
            left = next((dict(each) for each in (members[day], keys) if sum(each.values()) == used), {})
            for line, member in product(of_day, left):
                if (amount := min(line.used, left[member])) > 0:
                    line.used, left[member] = line.used - amount, left[member] - amount
                    group = json.dumps({"member": member}, separators=(",", ":"))
                    rows.append(groups.model(line=line, group=group, used=amount))
        groups.bulk_create(rows, 500)


def compare_ids_exactly(apps: Any, schema_editor: Any) -> None:
    """Does for the new table what 0014 has done for the others."""
    if (connection := schema_editor.connection).vendor == "mysql":
        model = apps.get_model(APP, "Waiver")
        exact = copy(field := model._meta.get_field("subject"))
        exact.db_collation = "utf8mb4_nopad_bin" if connection.mysql_is_mariadb else "utf8mb4_0900_bin"
        schema_editor.alter_field(model, field, exact)


class Migration(migrations.Migration):
    dependencies = [
        ("django_ratelimit_plans", "0020_yearly_quotas"),
    ]

    operations = [
        migrations.CreateModel(
            name="UsageGroup",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("group", models.TextField()),
                ("used", models.BigIntegerField()),
                ("stated", models.BigIntegerField(null=True)),
                (
                    "line",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="groups",
                        to="django_ratelimit_plans.usageline",
                    ),
                ),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Waiver",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("subject", models.CharField(max_length=190)),
                ("limit_key", models.CharField(max_length=100)),
                ("amount", models.BigIntegerField()),
                ("parts", models.JSONField()),
                ("reference", models.CharField(max_length=255)),
                ("once", models.CharField(max_length=64)),
                ("reason", models.CharField(blank=True, max_length=500)),
                ("author", models.CharField(blank=True, max_length=150)),
                ("at", models.BigIntegerField()),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "unique_together": {("subject", "limit_key", "once")},
            },
        ),
        migrations.AlterModelOptions(
            name="customer",
            options={
                "default_permissions": ("view",),
                "permissions": [
                    ("reset_counter", "Can reset a customer's counter"),
                    ("grant_credits", "Can grant credits"),
                    ("waive_overage", "Can waive overage"),
                    ("export_usage", "Can export usage"),
                ],
                "verbose_name": "customer",
                "verbose_name_plural": "customers",
            },
        ),
        migrations.AddField(
            model_name="statement",
            name="lines",
            field=models.JSONField(null=True),
        ),
        migrations.RunPython(
            compare_ids_exactly, migrations.RunPython.noop, atomic=False, hints={"model_name": "waiver"}
        ),
        migrations.RunPython(move_members, migrations.RunPython.noop, hints={"model_name": "usagegroup"}),
        migrations.DeleteModel(name="MemberUsage"),
    ]
