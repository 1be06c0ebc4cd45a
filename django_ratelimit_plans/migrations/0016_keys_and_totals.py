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
    ]
