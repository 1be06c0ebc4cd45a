import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("django_ratelimit_plans", "0014_subscriptions"),
    ]

    operations = [
        migrations.CreateModel(
            name="FailedLogin",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("subject", models.CharField(max_length=190, unique=True)),
                ("at", models.BigIntegerField()),
                ("address", models.CharField(blank=True, max_length=45)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Revision",
            fields=[
                ("number", models.PositiveBigIntegerField(primary_key=True, serialize=False)),
                ("at", models.BigIntegerField()),
                (
                    "source",
                    models.CharField(
                        choices=[
                            ("admin", "in the admin"),
                            ("command", "by a command"),
                            ("code", "by the site's code"),
                            ("found", "made in the database at some time before this"),
                        ],
                        max_length=10,
                    ),
                ),
                ("author", models.CharField(blank=True, max_length=150)),
                ("impact", models.JSONField(default=list)),
                ("undoes", models.PositiveBigIntegerField(null=True)),
                ("restores", models.PositiveBigIntegerField(null=True)),
                ("corrects_usage", models.BooleanField(default=False)),
            ],
            options={
                "verbose_name": "change",
                "verbose_name_plural": "changes",
                "permissions": [
                    ("restore_revision", "Can undo a change or restore the rules"),
                    ("correct_usage", "Can correct the bill when undoing a change"),
                ],
                "default_permissions": ("view",),
            },
        ),
        migrations.CreateModel(
            name="UsageCorrection",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("counter", models.CharField(max_length=12)),
                ("plan", models.CharField(blank=True, max_length=50)),
                ("since", models.BigIntegerField()),
                ("until", models.BigIntegerField(db_index=True)),
                ("wrong", models.JSONField()),
                ("right", models.JSONField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AddField(
            model_name="limit",
            name="former_names",
            field=models.CharField(blank=True, db_default="", default="", editable=False, max_length=1000),
        ),
        migrations.AddField(
            model_name="limittraffic",
            name="began_at",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="usageline",
            name="has_override",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="usageline",
            name="own_cap",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="usageline",
            name="seats",
            field=models.BigIntegerField(db_default=1, default=1),
        ),
        migrations.AddField(
            model_name="violation",
            name="cost",
            field=models.BigIntegerField(null=True, verbose_name="asked for"),
        ),
        migrations.AddField(
            model_name="violation",
            name="remaining",
            field=models.BigIntegerField(null=True, verbose_name="left"),
        ),
        migrations.AddField(
            model_name="violation",
            name="retry_after",
            field=models.BigIntegerField(null=True),
        ),
        migrations.CreateModel(
            name="RuleChange",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("kind", models.CharField(max_length=20)),
                ("row_id", models.BigIntegerField()),
                ("before", models.JSONField(null=True)),
                ("after", models.JSONField(null=True)),
                ("titles", models.JSONField(default=dict)),
                ("is_current", models.BooleanField(db_index=True, default=False)),
                (
                    "revision",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="changes",
                        to="django_ratelimit_plans.revision",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "indexes": [models.Index(fields=["kind", "row_id", "id"], name="ratelimit_rule_history")],
            },
        ),
    ]
