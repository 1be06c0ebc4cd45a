import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("django_ratelimit_plans", "0011_first_traffic"),
    ]

    operations = [
        migrations.AlterModelOptions(
            name="quotausage",
            options={"default_permissions": ()},
        ),
        # The columns stay, because workers of version 0.2.0 name them as they insert.
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RemoveField("quotausage", name) for name in ("mark", "stamp", "total")
            ]
        ),
        migrations.AlterField(
            model_name="creditgrant",
            name="counter",
            field=models.CharField(blank=True, max_length=12),
        ),
        migrations.AlterField(
            model_name="limit",
            name="status",
            field=models.PositiveSmallIntegerField(
                choices=[
                    (429, "429: the caller has sent too much"),
                    (402, "402: the quota is spent, and more must be bought"),
                    (503, "503: the site is shedding load"),
                ],
                db_default=429,
                default=429,
                help_text="What a refused request gets. A 503 counts against no customer, and towards no ban.",
                verbose_name="status",
            ),
        ),
        migrations.CreateModel(
            name="UsageAccount",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("tag", models.CharField(max_length=16)),
                ("name", models.CharField(db_index=True, max_length=100)),
                ("subject", models.CharField(blank=True, db_index=True, max_length=190)),
            ],
            options={
                "default_permissions": (),
                "unique_together": {("tag", "name")},
            },
        ),
        migrations.CreateModel(
            name="Checkpoint",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("end", models.BigIntegerField()),
                ("credits_spent", models.JSONField(default=list)),
                (
                    "account",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        to="django_ratelimit_plans.usageaccount",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "unique_together": {("account", "end")},
            },
        ),
        migrations.CreateModel(
            name="TermsChange",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("subject", models.CharField(blank=True, max_length=190)),
                ("at", models.BigIntegerField()),
            ],
            options={
                "default_permissions": (),
                "indexes": [models.Index(fields=["subject", "at"], name="ratelimit_terms_change")],
            },
        ),
        migrations.CreateModel(
            name="UsageLine",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("counter", models.CharField(max_length=12)),
                ("day", models.DateField()),
                ("at", models.BigIntegerField()),
                ("sequence", models.BigIntegerField(default=0)),
                ("counts_from", models.BigIntegerField(default=0)),
                ("period_start", models.BigIntegerField()),
                ("period_end", models.BigIntegerField()),
                ("amount", models.BigIntegerField(default=0)),
                ("is_soft", models.BooleanField(default=False)),
                ("grants", models.IntegerField(default=0)),
                ("is_lifted", models.BooleanField(default=False)),
                ("used", models.BigIntegerField(default=0)),
                ("refunded", models.BigIntegerField(default=0)),
                ("paid_by", models.CharField(blank=True, max_length=10)),
                (
                    "account",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        to="django_ratelimit_plans.usageaccount",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "indexes": [models.Index(fields=["account", "at"], name="ratelimit_line_order")],
            },
        ),
    ]
