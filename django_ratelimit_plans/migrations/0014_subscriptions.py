from typing import Any

import django.core.validators
import django.db.models.deletion
from django.db import migrations, models


def note_payers(apps: Any, schema_editor: Any) -> None:
    """Version 0.2.0 gave a member's use the billing periods of the organisation that it was last seen in."""
    accounts, known = (
        apps.get_model("django_ratelimit_plans", name).objects.using(schema_editor.connection.alias)
        for name in ("UsageAccount", "KnownSubject")
    )
    members = known.exclude(counted_as="")
    payer = members.filter(subject=models.OuterRef("subject")).values("counted_as")[:1]
    accounts.filter(subject__in=members.values("subject")).update(payer=models.Subquery(payer))


class Migration(migrations.Migration):
    dependencies = [
        ("django_ratelimit_plans", "0013_move_usage"),
    ]

    operations = [
        migrations.CreateModel(
            name="ChargeReference",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("once", models.CharField(max_length=64, unique=True)),
                ("at", models.BigIntegerField(db_index=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="ForgottenSubject",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("subject", models.CharField(max_length=190, unique=True)),
                ("at", models.BigIntegerField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="StripeSubscriptions",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("subject", models.CharField(max_length=190, unique=True)),
                ("by_id", models.JSONField(default=dict)),
                ("in_force", models.CharField(blank=True, max_length=255)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AddField(
            model_name="assignment",
            name="anchor",
            field=models.DateTimeField(
                blank=True,
                help_text="In place of a billing day: monthly quotas start again at this day and time.",
                null=True,
                verbose_name="billing anchor",
            ),
        ),
        migrations.AddField(
            model_name="assignment",
            name="as_of",
            field=models.BigIntegerField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="assignment",
            name="ends_at",
            field=models.DateTimeField(
                blank=True,
                help_text="Leave empty if it goes on.",
                null=True,
                verbose_name="subscription ends at",
            ),
        ),
        migrations.AddField(
            model_name="assignment",
            name="quantity",
            field=models.PositiveIntegerField(
                blank=True,
                db_default=1,
                default=1,
                help_text="Limits that are per seat are multiplied by this.",
                validators=[
                    django.core.validators.MinValueValidator(1),
                    django.core.validators.MaxValueValidator(1000000),
                ],
                verbose_name="seats",
            ),
        ),
        migrations.AddField(
            model_name="assignment",
            name="then",
            field=models.ForeignKey(
                blank=True,
                help_text="Leave empty for the default plan.",
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="later_assignments",
                to="django_ratelimit_plans.plan",
                verbose_name="plan after that",
            ),
        ),
        migrations.AddField(
            model_name="assignment",
            name="trial_ends_at",
            field=models.DateTimeField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="creditgrant",
            name="expires_at",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="creditgrant",
            name="revoked_at",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="formerbillingday",
            name="time",
            field=models.IntegerField(null=True),
        ),
        migrations.AddField(
            model_name="formerbillingday",
            name="until_time",
            field=models.IntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="limit",
            name="alert_at",
            field=models.CharField(
                blank=True,
                db_default="80, 100",
                default="80, 100",
                help_text="For a quota: the percentages used at which your site can warn the customer.",
                max_length=100,
                verbose_name="alert at",
            ),
        ),
        migrations.AddField(
            model_name="limit",
            name="max_overage",
            field=models.PositiveBigIntegerField(
                blank=True,
                help_text="For a soft quota: a customer is refused after this much overage in one period.",
                null=True,
                validators=[django.core.validators.MaxValueValidator(1000000000000)],
                verbose_name="cap on overage",
            ),
        ),
        migrations.AddField(
            model_name="limit",
            name="per_seat",
            field=models.BooleanField(
                db_default=False,
                default=False,
                help_text="The amount is multiplied by the number of seats in the customer's subscription.",
                verbose_name="per seat",
            ),
        ),
        migrations.AddField(
            model_name="plan",
            name="description",
            field=models.CharField(
                blank=True,
                db_default="",
                default="",
                help_text="Plain text for your pricing page.",
                max_length=500,
                validators=[django.core.validators.ProhibitNullCharactersValidator()],
                verbose_name="description",
            ),
        ),
        migrations.AddField(
            model_name="plan",
            name="listed",
            field=models.BooleanField(
                db_default=True,
                default=True,
                help_text="Shows it on your pricing page. Customers keep a plan that is no longer listed.",
                verbose_name="listed",
            ),
        ),
        migrations.AddField(
            model_name="quotanotice",
            name="due_at",
            field=models.BigIntegerField(db_index=True, null=True),
        ),
        migrations.AddField(
            model_name="quotanotice",
            name="failures",
            field=models.IntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="quotanotice",
            name="plan",
            field=models.CharField(blank=True, db_default="", default="", max_length=50),
        ),
        migrations.AddField(
            model_name="quotanotice",
            name="used",
            field=models.BigIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="usageaccount",
            name="payer",
            field=models.CharField(blank=True, db_default="", default="", max_length=190),
        ),
        migrations.AddField(
            model_name="usageaccount",
            name="stated_until",
            field=models.BigIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="usageline",
            name="ended_grants",
            field=models.IntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="usageline",
            name="is_anchored",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="usageline",
            name="is_monthly",
            field=models.BooleanField(db_default=True, default=True),
        ),
        migrations.AddField(
            model_name="usageline",
            name="max_overage",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="usageline",
            name="payer",
            field=models.CharField(blank=True, db_default="", default="", max_length=190),
        ),
        migrations.AddField(
            model_name="usageline",
            name="plan",
            field=models.CharField(blank=True, db_default="", default="", max_length=50),
        ),
        migrations.AlterField(
            model_name="limit",
            name="mode",
            field=models.CharField(
                choices=[
                    ("enforce", "Enforce"),
                    ("soft", "Soft: count overage, up to any cap"),
                    ("shadow", "Shadow: log, but never refuse"),
                    ("off", "Off"),
                ],
                default="enforce",
                help_text="A shadow limit runs beside the enforced one, to show whom it would refuse.",
                max_length=10,
                verbose_name="mode",
            ),
        ),
        migrations.AlterField(
            model_name="plan",
            name="position",
            field=models.PositiveIntegerField(
                blank=True,
                help_text="From the cheapest plan up. Buying one ends a trial of a lower one. Leave empty to put it last.",
                null=True,
                verbose_name="position",
            ),
        ),
        migrations.CreateModel(
            name="OverageCap",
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
            ],
            options={
                "default_permissions": (),
                "unique_together": {("subject", "name")},
            },
        ),
        migrations.CreateModel(
            name="Statement",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("account_id", models.BigIntegerField()),
                ("subject", models.CharField(db_index=True, max_length=190)),
                ("name", models.CharField(max_length=100)),
                ("start", models.BigIntegerField()),
                ("end", models.BigIntegerField()),
                ("plan", models.CharField(blank=True, max_length=50)),
                ("used", models.BigIntegerField(default=0)),
                ("included", models.BigIntegerField(default=0)),
                ("credits", models.BigIntegerField(default=0)),
                ("overage", models.BigIntegerField(default=0)),
                ("adjustment", models.BigIntegerField(default=0)),
                ("due_by_plan", models.JSONField(default=dict)),
                ("stated_by_plan", models.JSONField(default=dict)),
                ("invoice", models.CharField(blank=True, max_length=255)),
            ],
            options={
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["start", "id"], name="ratelimit_statement_order"),
                    models.Index(fields=["invoice", "start", "id"], name="ratelimit_statement_invoice"),
                ],
                "unique_together": {("account_id", "start")},
            },
        ),
        migrations.RunPython(note_payers, migrations.RunPython.noop, hints={"model_name": "usageaccount"}),
    ]
