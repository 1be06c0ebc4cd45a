from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("django_ratelimit_plans", "0021_groups_and_waivers"),
    ]

    operations = [
        migrations.AlterModelOptions(
            name="override",
            options={"verbose_name": "custom limit", "verbose_name_plural": "custom limits"},
        ),
        migrations.AlterField(
            model_name="accessrule",
            name="action",
            field=models.CharField(
                choices=[
                    ("allow", "Allow: lift the limits that are set in this admin"),
                    ("block", "Block: refuse everything"),
                ],
                help_text="Somebody who is both blocked and allowed is blocked.",
                max_length=10,
                verbose_name="action",
            ),
        ),
        migrations.AlterField(
            model_name="assignment",
            name="anchor",
            field=models.DateTimeField(
                blank=True,
                help_text="In place of a billing day: monthly quotas start again at this day and time, and yearly ones on its anniversary.",
                null=True,
                verbose_name="exact start of billing",
            ),
        ),
        migrations.AlterField(
            model_name="override",
            name="rate",
            field=models.CharField(
                help_text="Such as 5000/month. Keep the limit's own period, or what they have used starts from 0.",
                max_length=60,
                verbose_name="rate",
            ),
        ),
    ]
