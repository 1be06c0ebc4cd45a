from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("django_ratelimit_plans", "0008_shadow_history"),
    ]

    operations = [
        migrations.CreateModel(
            name="FormerBillingDay",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("subject", models.CharField(db_index=True, max_length=190)),
                ("quota_day", models.PositiveSmallIntegerField()),
                ("until", models.DateField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
    ]
