"""The tables and columns of version 0.4.0. No worker of an earlier version may be running."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("django_ratelimit_plans", "0015_last_old_usage")]

    operations = [
        # 0012 left these columns in the table, so going back must make them again.
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.AddField("quotausage", name, models.BigIntegerField(default=0))
                for name in ("mark", "stamp", "total")
            ]
        ),
        migrations.DeleteModel("QuotaUsage"),
        migrations.DeleteModel("QuotaTotal"),
        migrations.RemoveField("creditgrant", "counter"),
        migrations.RemoveField("limit", "traffic_since"),
        *(migrations.RemoveField("limittraffic", name) for name in ("peaks", "refunds", "refused_costs")),
        migrations.CreateModel(
            "RenamedLimit",
            fields=[
                ("key", models.CharField(max_length=100, primary_key=True, serialize=False)),
                ("name", models.CharField(max_length=100)),
            ],
            options={"default_permissions": ()},
        ),
        *(
            migrations.RenameField(model, "name", "limit_key")
            for model in ("usageaccount", "creditgrant", "overagecap", "quotanotice", "statement")
        ),
        *(
            migrations.AlterField(model, "limit_key", models.CharField(max_length=100))
            for model in ("creditgrant", "overagecap")
        ),
        migrations.RenameField("usageline", "counts_from", "last_reset_at"),
        # These may be NULL, so that adding them rewrites no table.
        migrations.AddField("usageaccount", "total", models.CharField(max_length=200, null=True)),
        migrations.AddField("usageaccount", "allowance", models.BigIntegerField(null=True)),
        migrations.AddField("usageaccount", "share", models.FloatField(db_index=True, null=True)),
        migrations.AddField("usageaccount", "share_until", models.BigIntegerField(null=True)),
        migrations.AddField(
            "chargereference", "pending_since", models.BigIntegerField(db_index=True, null=True)
        ),
        migrations.AddField("chargereference", "tag", models.CharField(max_length=16, null=True)),
        migrations.AddField("chargereference", "lines", models.JSONField(null=True)),
        migrations.AddField("termschange", "before", models.JSONField(null=True)),
        migrations.AddField("ban", "duration", models.BigIntegerField(null=True)),
        migrations.AddField(
            "banrule",
            "max_duration",
            models.CharField(
                blank=True,
                default="",
                help_text="A ban within a day of the end of the last one lasts twice as long, up to this. "
                "Leave empty for bans of equal length.",
                max_length=30,
                verbose_name="longest duration",
            ),
        ),
    ]
