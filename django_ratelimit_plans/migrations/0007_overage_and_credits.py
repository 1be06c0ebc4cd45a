import django.core.validators
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("django_ratelimit_plans", "0006_first_customers"),
    ]

    operations = [
        migrations.AlterModelOptions(
            name="customer",
            options={
                "default_permissions": ("view",),
                "permissions": [
                    ("reset_counter", "Can reset a customer's counter"),
                    ("grant_credits", "Can grant credits"),
                    ("export_usage", "Can export usage"),
                ],
                "verbose_name": "customer",
                "verbose_name_plural": "customers",
            },
        ),
        migrations.AlterUniqueTogether(
            name="quotanotice",
            unique_together=set(),
        ),
        migrations.AddField(
            model_name="knownsubject",
            name="own_at",
            field=models.BigIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="limit",
            name="message",
            field=models.CharField(
                blank=True,
                db_default="",
                default="",
                help_text="Plain text for a refused client, such as where to upgrade. Leave empty for the usual one.",
                max_length=300,
                validators=[django.core.validators.ProhibitNullCharactersValidator()],
                verbose_name="message",
            ),
        ),
        migrations.AddField(
            model_name="quotanotice",
            name="amount",
            field=models.BigIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="quotausage",
            name="part",
            field=models.CharField(blank=True, db_default="", default="", max_length=10),
        ),
        migrations.AlterField(
            model_name="limit",
            name="mode",
            field=models.CharField(
                choices=[
                    ("enforce", "Enforce"),
                    ("soft", "Soft: count overage, but never refuse"),
                    ("shadow", "Shadow: log, but never refuse"),
                    ("off", "Off"),
                ],
                default="enforce",
                help_text="A shadow limit runs beside the enforced one, to show whom it would refuse.",
                max_length=10,
                verbose_name="mode",
            ),
        ),
        migrations.AlterUniqueTogether(
            name="quotanotice",
            unique_together={("key", "period_end", "percent", "amount")},
        ),
        migrations.CreateModel(
            name="CreditGrant",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("subject", models.CharField(max_length=190)),
                ("name", models.CharField(max_length=50)),
                ("amount", models.BigIntegerField()),
                ("counter", models.CharField(max_length=12)),
                ("reference", models.CharField(blank=True, max_length=255)),
                ("once", models.CharField(max_length=64)),
                ("author", models.CharField(blank=True, max_length=150)),
                ("granted_at", models.DateTimeField()),
            ],
            options={
                "default_permissions": (),
                "unique_together": {("subject", "name", "once")},
            },
        ),
    ]
