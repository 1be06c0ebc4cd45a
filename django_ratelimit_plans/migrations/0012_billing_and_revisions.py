"""The tables and columns of version 0.3.0. It rewrites no large table, and old workers can go on serving."""

import django.core.validators
import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("django_ratelimit_plans", "0011_first_traffic"),
    ]

    operations = [
        # The columns stay, because workers of version 0.2.0 name them as they insert.
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RemoveField("quotausage", name) for name in ("mark", "stamp", "total")
            ]
        ),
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
            name="FailedLogin",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("subject", models.CharField(max_length=190, unique=True)),
                ("at", models.BigIntegerField()),
                ("address", models.CharField(blank=True, max_length=45)),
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
            name="Revision",
            fields=[
                ("number", models.PositiveBigIntegerField(primary_key=True, serialize=False)),
                ("at", models.BigIntegerField(db_index=True)),
                (
                    "source",
                    models.CharField(
                        choices=[
                            ("admin", "in the admin"),
                            ("command", "by a command"),
                            ("code", "by the site's code"),
                            ("found", "made in the database at some time before this"),
                        ],
                        max_length=10,
                    ),
                ),
                ("author", models.CharField(blank=True, max_length=150)),
                ("impact", models.JSONField(default=list)),
                ("undoes", models.PositiveBigIntegerField(null=True)),
                ("restores", models.PositiveBigIntegerField(null=True)),
                ("corrects_usage", models.BooleanField(default=False)),
            ],
            options={
                "verbose_name": "change",
                "verbose_name_plural": "changes",
                "permissions": [
                    ("restore_revision", "Can undo a change or restore the rules"),
                    ("correct_usage", "Can correct the bill when undoing a change"),
                ],
                "default_permissions": ("view",),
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
        migrations.CreateModel(
            name="UsageCorrection",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("counter", models.CharField(max_length=12)),
                ("plan", models.CharField(blank=True, max_length=50)),
                ("since", models.BigIntegerField()),
                ("until", models.BigIntegerField(db_index=True)),
                ("wrong", models.JSONField()),
                ("right", models.JSONField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AlterModelOptions(
            name="quotausage",
            options={"default_permissions": ()},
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
            name="former_names",
            field=models.CharField(blank=True, db_default="", default="", editable=False, max_length=1000),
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
            model_name="limittraffic",
            name="began_at",
            field=models.BigIntegerField(null=True),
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
            model_name="violation",
            name="cost",
            field=models.BigIntegerField(null=True, verbose_name="asked for"),
        ),
        migrations.AddField(
            model_name="violation",
            name="is_reservation",
            field=models.BooleanField(null=True),
        ),
        migrations.AddField(
            model_name="violation",
            name="remaining",
            field=models.BigIntegerField(null=True, verbose_name="left"),
        ),
        migrations.AddField(
            model_name="violation",
            name="retry_after",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AlterField(
            model_name="accessrule",
            name="action",
            field=models.CharField(
                choices=[
                    ("allow", "Allow: no limit that is set here applies"),
                    ("block", "Block: refuse everything"),
                ],
                help_text="A block beats an allow.",
                max_length=10,
                verbose_name="action",
            ),
        ),
        migrations.AlterField(
            model_name="accessrule",
            name="subject",
            field=models.CharField(
                blank=True,
                db_index=True,
                help_text="An id such as user:42, org:7 or ip:203.0.113.7.",
                max_length=190,
                verbose_name="customer",
            ),
        ),
        migrations.AlterField(
            model_name="assignment",
            name="subject",
            field=models.CharField(
                help_text="An id such as user:42, org:7 or ip:203.0.113.7.",
                max_length=190,
                verbose_name="customer",
            ),
        ),
        migrations.AlterField(
            model_name="banrule",
            name="on",
            field=models.CharField(
                help_text="Those that count, such as 401 (not signed in) or 404 (no such page).",
                max_length=100,
                verbose_name="statuses",
            ),
        ),
        migrations.AlterField(
            model_name="creditgrant",
            name="counter",
            field=models.CharField(blank=True, max_length=12),
        ),
        migrations.AlterField(
            model_name="endpoint",
            name="exempt",
            field=models.BooleanField(
                default=False,
                help_text="No limit that is set here applies to these requests.",
                verbose_name="exempt",
            ),
        ),
        migrations.AlterField(
            model_name="endpoint",
            name="slug",
            field=models.SlugField(
                help_text="A short name. The site's code may use it, so ask before changing it.",
                unique=True,
                verbose_name="slug",
            ),
        ),
        migrations.AlterField(
            model_name="limit",
            name="algorithm",
            field=models.CharField(
                blank=True,
                choices=[
                    ("sliding_window", "Sliding window"),
                    ("fixed_window", "Fixed window"),
                    ("sliding_log", "Sliding log"),
                    ("token_bucket", "Token bucket"),
                    ("leaky_bucket", "Leaky bucket"),
                    ("quota", "Calendar quota"),
                    ("concurrency", "Concurrency: how many at once"),
                ],
                help_text="Usually empty, which counts the past minute or hour, or the billing month. A calendar quota renews on a date, a token bucket allows bursts, and a leaky bucket makes requests wait in line.",
                max_length=20,
                verbose_name="algorithm",
            ),
        ),
        migrations.AlterField(
            model_name="limit",
            name="burst",
            field=models.PositiveIntegerField(
                blank=True,
                help_text="Usually empty. How many may come at once to a token bucket, or wait in line at a leaky one.",
                null=True,
                verbose_name="burst",
            ),
        ),
        migrations.AlterField(
            model_name="limit",
            name="counts",
            field=models.CharField(
                choices=[
                    ("requests", "Requests"),
                    ("cost", "The endpoint's cost"),
                    ("charges", "What the site reports, such as tokens"),
                ],
                default="requests",
                help_text="What uses it up.",
                max_length=20,
                verbose_name="counts",
            ),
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
            model_name="limit",
            name="per",
            field=models.CharField(
                default="subject",
                help_text="subject counts each customer, user each person, ip each address, and global everyone together. Developers can also use api_key, view, method, header:X, get:X, post:X and url:X, joined with +.",
                max_length=200,
                verbose_name="per",
            ),
        ),
        migrations.AlterField(
            model_name="limit",
            name="rate",
            field=models.CharField(
                help_text="Such as 60/m (60 a minute), 10/5m, 10k/day, 10000/month or unlimited. A new amount keeps what customers have used. A new period or algorithm starts everyone from 0.",
                max_length=60,
                verbose_name="rate",
            ),
        ),
        migrations.AlterField(
            model_name="limit",
            name="refund_on",
            field=models.CharField(
                blank=True,
                help_text="Requests that end in these statuses do not count. 5xx means the site's own failures.",
                max_length=100,
                verbose_name="refund on",
            ),
        ),
        migrations.AlterField(
            model_name="limit",
            name="status",
            field=models.PositiveSmallIntegerField(
                choices=[
                    (429, "429: the caller has sent too much"),
                    (402, "402: the quota is spent, and more must be bought"),
                    (503, "503: the site is too busy"),
                ],
                db_default=429,
                default=429,
                help_text="What a refused request gets. A 503 counts against no customer, and towards no ban.",
                verbose_name="status",
            ),
        ),
        migrations.AlterField(
            model_name="override",
            name="name",
            field=models.SlugField(
                help_text="The limit that it replaces, for this customer alone.", verbose_name="limit name"
            ),
        ),
        migrations.AlterField(
            model_name="override",
            name="rate",
            field=models.CharField(
                help_text="Keep the limit's period, such as a month, or they start from 0.",
                max_length=60,
                verbose_name="rate",
            ),
        ),
        migrations.AlterField(
            model_name="override",
            name="subject",
            field=models.CharField(
                help_text="An id such as user:42, org:7 or ip:203.0.113.7.",
                max_length=190,
                verbose_name="customer",
            ),
        ),
        migrations.AlterField(
            model_name="plan",
            name="default_for",
            field=models.CharField(
                choices=[
                    ("nobody", "Nobody"),
                    ("anonymous", "Anonymous callers"),
                    ("authenticated", "Signed-in customers"),
                ],
                default="nobody",
                help_text="Who gets this plan when they have not been given another. The plan that had this role loses it.",
                max_length=20,
                verbose_name="default for",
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
        migrations.AlterField(
            model_name="plan",
            name="slug",
            field=models.SlugField(
                help_text="A short name. The site's code may use it, so ask before changing it.",
                unique=True,
                verbose_name="slug",
            ),
        ),
        migrations.AlterField(
            model_name="violation",
            name="route",
            field=models.CharField(blank=True, max_length=200, verbose_name="page"),
        ),
        migrations.AlterField(
            model_name="violation",
            name="subject",
            field=models.CharField(blank=True, max_length=190, verbose_name="customer id"),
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
                ("payer", models.CharField(blank=True, db_default="", default="", max_length=190)),
                ("stated_until", models.BigIntegerField(db_default=0, default=0)),
            ],
            options={
                "default_permissions": (),
                "unique_together": {("tag", "name")},
            },
        ),
        migrations.CreateModel(
            name="RuleChange",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("kind", models.CharField(max_length=20)),
                ("row_id", models.BigIntegerField()),
                ("before", models.JSONField(null=True)),
                ("after", models.JSONField(null=True)),
                ("titles", models.JSONField(default=dict)),
                ("is_current", models.BooleanField(db_index=True, default=False)),
                (
                    "revision",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="changes",
                        to="django_ratelimit_plans.revision",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "indexes": [models.Index(fields=["kind", "row_id", "id"], name="ratelimit_rule_history")],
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
                ("ended_grants", models.IntegerField(db_default=0, default=0)),
                ("max_overage", models.BigIntegerField(null=True)),
                ("is_monthly", models.BooleanField(db_default=True, default=True)),
                ("is_anchored", models.BooleanField(db_default=False, default=False)),
                ("plan", models.CharField(blank=True, db_default="", default="", max_length=50)),
                ("payer", models.CharField(blank=True, db_default="", default="", max_length=190)),
                ("seats", models.BigIntegerField(db_default=1, default=1)),
                ("own_cap", models.BigIntegerField(null=True)),
                ("has_override", models.BooleanField(db_default=False, default=False)),
                ("raised_to", models.BigIntegerField(db_default=0, default=0)),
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
