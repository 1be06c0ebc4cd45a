from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("django_ratelimit_plans", "0009_former_billing_days"),
    ]

    operations = [
        migrations.AddField(
            model_name="limit",
            name="status",
            field=models.PositiveSmallIntegerField(
                choices=[(429, "429: the caller has sent too much"), (503, "503: the site is shedding load")],
                db_default=429,
                default=429,
                help_text="What a refused request gets. A 503 counts against no customer, and towards no ban.",
                verbose_name="status",
            ),
        ),
        migrations.AddField(
            model_name="limit",
            name="traffic_since",
            field=models.BigIntegerField(db_default=0, default=0, editable=False),
        ),
        migrations.CreateModel(
            name="LimitTraffic",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("limit_id", models.BigIntegerField()),
                ("plan", models.CharField(blank=True, max_length=50)),
                ("form", models.CharField(max_length=12)),
                ("amount", models.BigIntegerField()),
                ("day", models.DateField(db_index=True)),
                ("positions", models.JSONField(default=list)),
                ("peaks", models.JSONField(default=list)),
                ("nearest", models.JSONField(default=list)),
                ("refunds", models.JSONField(default=list)),
                ("refused_costs", models.JSONField(default=list)),
            ],
            options={
                "default_permissions": (),
                "unique_together": {("limit_id", "day", "plan", "form", "amount")},
            },
        ),
    ]
