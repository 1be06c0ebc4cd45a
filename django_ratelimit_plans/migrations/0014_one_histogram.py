from django.db import migrations, models

UNUSED = ("peaks", "refunds", "refused_costs")


class Migration(migrations.Migration):
    dependencies = [
        ("django_ratelimit_plans", "0013_move_usage"),
    ]

    # The columns stay, because workers of version 0.2.0 read and write them until they are replaced.
    operations = [
        *(
            migrations.AlterField("limittraffic", name, models.JSONField(default=list, db_default=[]))
            for name in UNUSED
        ),
        migrations.SeparateDatabaseAndState(
            state_operations=[migrations.RemoveField("limittraffic", name) for name in UNUSED]
        ),
    ]
