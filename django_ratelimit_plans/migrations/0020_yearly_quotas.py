"""What yearly quotas keep: summaries in checkpoints, and when a moved anchor began a year."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("django_ratelimit_plans", "0019_deleted_login_rules"),
    ]

    operations = [
        migrations.AddField(
            model_name="checkpoint",
            name="summary",
            field=models.JSONField(null=True),
        ),
        migrations.AddField(
            model_name="formerbillingday",
            name="year_until",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AlterField(
            model_name="assignment",
            name="anchor",
            field=models.DateTimeField(
                blank=True,
                help_text="In place of a billing day: monthly quotas start again at this day and time, and yearly ones on its anniversary.",
                null=True,
                verbose_name="billing anchor",
            ),
        ),
        migrations.AlterField(
            model_name="limit",
            name="rate",
            field=models.CharField(
                help_text="Such as 60/m (60 a minute), 10/5m, 10k/day, 10000/month, 12000/year or unlimited. A new amount keeps what customers have used. A new period or algorithm starts everyone from 0.",
                max_length=60,
                verbose_name="rate",
            ),
        ),
    ]
