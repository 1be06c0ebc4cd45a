import django.core.validators
import django.db.models.deletion
import django.db.models.expressions
import django.db.models.functions.comparison
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="AccessRule",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "expires_at",
                    models.DateTimeField(
                        blank=True,
                        help_text="It ends by itself then. Leave empty to keep it.",
                        null=True,
                        verbose_name="expires at",
                    ),
                ),
                (
                    "action",
                    models.CharField(
                        choices=[("allow", "Allow: lift stored limits"), ("block", "Block: answer 403")],
                        help_text="A block beats an allow.",
                        max_length=10,
                        verbose_name="action",
                    ),
                ),
                (
                    "subject",
                    models.CharField(
                        blank=True,
                        db_index=True,
                        help_text="An id such as user:42, org:7 or ip:203.0.113.7.",
                        max_length=190,
                        verbose_name="subject",
                    ),
                ),
                (
                    "network",
                    models.CharField(
                        blank=True,
                        help_text="Or an address or network, such as 203.0.113.0/24.",
                        max_length=50,
                        verbose_name="network",
                    ),
                ),
                (
                    "reason",
                    models.CharField(
                        blank=True, help_text="For your colleagues.", max_length=500, verbose_name="reason"
                    ),
                ),
            ],
            options={
                "verbose_name": "access rule",
                "verbose_name_plural": "access rules",
            },
        ),
        migrations.CreateModel(
            name="Endpoint",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "slug",
                    models.SlugField(
                        help_text="A decorator's group or a view's throttle_scope can name it too.",
                        unique=True,
                        verbose_name="slug",
                    ),
                ),
                (
                    "paths",
                    models.TextField(
                        blank=True,
                        help_text="One a line, such as /api/*. A * stands for anything, slashes too.",
                        verbose_name="paths",
                    ),
                ),
                (
                    "views",
                    models.TextField(
                        blank=True,
                        help_text="URL names, one a line, such as shop:search.",
                        verbose_name="views",
                    ),
                ),
                (
                    "methods",
                    models.CharField(
                        blank=True,
                        help_text="Such as GET, POST. Leave empty for all.",
                        max_length=100,
                        verbose_name="methods",
                    ),
                ),
                (
                    "cost",
                    models.PositiveIntegerField(
                        default=1,
                        help_text="What one request takes from limits that count cost.",
                        verbose_name="cost",
                    ),
                ),
                (
                    "exempt",
                    models.BooleanField(
                        default=False,
                        help_text="Lifts every stored limit from these requests.",
                        verbose_name="exempt",
                    ),
                ),
            ],
            options={
                "verbose_name": "endpoint",
                "verbose_name_plural": "endpoints",
                "ordering": ["slug"],
            },
        ),
        migrations.CreateModel(
            name="Plan",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "slug",
                    models.SlugField(
                        help_text="How code and rules files name this plan.", unique=True, verbose_name="slug"
                    ),
                ),
                (
                    "name",
                    models.CharField(
                        blank=True,
                        help_text="What people call it.",
                        max_length=100,
                        validators=[django.core.validators.ProhibitNullCharactersValidator()],
                        verbose_name="name",
                    ),
                ),
                (
                    "default_for",
                    models.CharField(
                        choices=[
                            ("nobody", "Nobody"),
                            ("anonymous", "Anonymous callers"),
                            ("authenticated", "Authenticated callers"),
                        ],
                        default="nobody",
                        help_text="Who gets this plan when they have not been given another.",
                        max_length=20,
                        verbose_name="default for",
                    ),
                ),
            ],
            options={
                "verbose_name": "plan",
                "verbose_name_plural": "plans",
                "ordering": ["pk"],
            },
        ),
        migrations.CreateModel(
            name="LoginRule",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "per",
                    models.CharField(
                        choices=[
                            ("username+ip", "Username and address"),
                            ("ip", "Address"),
                            ("username", "Username"),
                        ],
                        help_text="Whose failures count together.",
                        max_length=20,
                        verbose_name="per",
                    ),
                ),
                (
                    "rate",
                    models.CharField(
                        help_text="Failed logins allowed, such as 5/m or 50/h.",
                        max_length=60,
                        verbose_name="rate",
                    ),
                ),
                (
                    "action",
                    models.CharField(
                        choices=[("lock", "Lock"), ("challenge", "Ask for a CAPTCHA")],
                        default="lock",
                        help_text="What happens past the rate.",
                        max_length=20,
                        verbose_name="action",
                    ),
                ),
                (
                    "lockout",
                    models.CharField(
                        default="1m",
                        help_text="How long the first lock lasts. Repeats double it.",
                        max_length=30,
                        verbose_name="lockout",
                    ),
                ),
                (
                    "max_lockout",
                    models.CharField(
                        default="1h",
                        help_text="Where the doubling stops.",
                        max_length=30,
                        verbose_name="longest lockout",
                    ),
                ),
                (
                    "mode",
                    models.CharField(
                        choices=[
                            ("enforce", "Enforce"),
                            ("shadow", "Shadow: log, but never refuse"),
                            ("off", "Off"),
                        ],
                        default="enforce",
                        help_text="A shadow rule runs beside the enforced one, to show whom it would stop.",
                        max_length=10,
                        verbose_name="mode",
                    ),
                ),
                (
                    "slot",
                    models.GeneratedField(
                        db_persist=True,
                        expression=models.Case(models.When(mode="shadow", then=1), default=0),
                        output_field=models.IntegerField(),
                    ),
                ),
            ],
            options={
                "verbose_name": "login rule",
                "verbose_name_plural": "login rules",
                "ordering": ["pk"],
                "constraints": [
                    models.UniqueConstraint(fields=("per", "action", "slot"), name="ratelimit_one_login_rule")
                ],
            },
        ),
        migrations.CreateModel(
            name="Override",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "subject",
                    models.CharField(
                        help_text="An id such as user:42, org:7 or ip:203.0.113.7.",
                        max_length=190,
                        verbose_name="subject",
                    ),
                ),
                (
                    "expires_at",
                    models.DateTimeField(
                        blank=True,
                        help_text="It ends by itself then. Leave empty to keep it.",
                        null=True,
                        verbose_name="expires at",
                    ),
                ),
                (
                    "name",
                    models.SlugField(
                        help_text="The limit that it replaces, for this subject alone.",
                        verbose_name="limit name",
                    ),
                ),
                (
                    "rate",
                    models.CharField(
                        help_text="Keep the limit's window, or its counter starts afresh.",
                        max_length=60,
                        verbose_name="rate",
                    ),
                ),
                (
                    "reason",
                    models.CharField(
                        blank=True, help_text="For your colleagues.", max_length=500, verbose_name="reason"
                    ),
                ),
                (
                    "author",
                    models.CharField(blank=True, editable=False, max_length=150, verbose_name="author"),
                ),
                (
                    "slot",
                    models.GeneratedField(
                        db_persist=True,
                        expression=models.Case(models.When(expires_at__isnull=True, then=0), default=1),
                        output_field=models.IntegerField(),
                    ),
                ),
            ],
            options={
                "verbose_name": "override",
                "verbose_name_plural": "overrides",
                "constraints": [
                    models.UniqueConstraint(fields=("subject", "name", "slot"), name="ratelimit_one_override")
                ],
            },
        ),
        migrations.CreateModel(
            name="QuotaNotice",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", models.CharField(max_length=32)),
                ("period_end", models.DateTimeField(db_index=True)),
                ("percent", models.PositiveSmallIntegerField()),
                ("subject", models.CharField(blank=True, max_length=190)),
                ("label", models.CharField(blank=True, max_length=190)),
                ("name", models.CharField(max_length=100)),
            ],
            options={
                "default_permissions": (),
                "unique_together": {("key", "period_end", "percent")},
            },
        ),
        migrations.CreateModel(
            name="QuotaUsage",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", models.CharField(max_length=32)),
                ("day", models.DateField(db_index=True)),
                ("subject", models.CharField(blank=True, db_index=True, max_length=190)),
                ("name", models.CharField(max_length=100)),
                ("used", models.BigIntegerField(default=0)),
                ("total", models.BigIntegerField(default=0)),
                ("stamp", models.BigIntegerField(default=0)),
                ("mark", models.BigIntegerField(default=0)),
            ],
            options={
                "verbose_name": "quota usage",
                "verbose_name_plural": "quota usage",
                "default_permissions": (),
                "unique_together": {("key", "day")},
            },
        ),
        migrations.CreateModel(
            name="Tally",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("kind", models.CharField(max_length=10)),
                ("span", models.CharField(max_length=10)),
                ("start", models.DateTimeField()),
                ("value", models.CharField(max_length=190)),
                ("shadow", models.BooleanField()),
                ("label", models.CharField(blank=True, max_length=190)),
                ("count", models.PositiveBigIntegerField(default=0)),
            ],
            options={
                "default_permissions": (),
                "indexes": [models.Index(fields=["kind", "span", "start", "-count"], name="ratelimit_t_top")],
                "unique_together": {("kind", "span", "value", "start", "shadow")},
            },
        ),
        migrations.CreateModel(
            name="Customer",
            fields=[],
            options={
                "verbose_name": "customer",
                "verbose_name_plural": "customers",
                "permissions": [("reset_counter", "Can reset a customer's counter")],
                "proxy": True,
                "default_permissions": ("view",),
                "indexes": [],
                "constraints": [],
            },
            bases=("django_ratelimit_plans.tally",),
        ),
        migrations.CreateModel(
            name="Explain",
            fields=[],
            options={
                "verbose_name": "explain a request",
                "verbose_name_plural": "explain a request",
                "proxy": True,
                "default_permissions": ("view",),
                "indexes": [],
                "constraints": [],
            },
            bases=("django_ratelimit_plans.tally",),
        ),
        migrations.CreateModel(
            name="Lockout",
            fields=[],
            options={
                "verbose_name": "lockout",
                "verbose_name_plural": "lockouts",
                "permissions": [("unlock_login", "Can unlock a login")],
                "proxy": True,
                "default_permissions": ("view",),
                "indexes": [],
                "constraints": [],
            },
            bases=("django_ratelimit_plans.tally",),
        ),
        migrations.CreateModel(
            name="Overview",
            fields=[],
            options={
                "verbose_name": "overview",
                "verbose_name_plural": "overview",
                "proxy": True,
                "default_permissions": ("view",),
                "indexes": [],
                "constraints": [],
            },
            bases=("django_ratelimit_plans.tally",),
        ),
        migrations.CreateModel(
            name="Violation",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("limit_name", models.CharField(max_length=100, verbose_name="limit")),
                ("endpoint", models.CharField(blank=True, max_length=100, verbose_name="endpoint")),
                ("key_hash", models.CharField(max_length=32, verbose_name="key hash")),
                ("subject", models.CharField(blank=True, max_length=190, verbose_name="subject")),
                ("label", models.CharField(blank=True, max_length=190, verbose_name="label")),
                ("plan", models.CharField(blank=True, max_length=50, verbose_name="plan")),
                ("resolver_plan", models.CharField(blank=True, editable=False, max_length=50)),
                ("address", models.CharField(blank=True, max_length=45, verbose_name="address")),
                ("method", models.CharField(blank=True, max_length=10, verbose_name="method")),
                ("route", models.CharField(blank=True, max_length=200, verbose_name="route")),
                ("minute", models.DateTimeField(verbose_name="minute")),
                ("first_seen", models.DateTimeField(verbose_name="first seen")),
                ("last_seen", models.DateTimeField(verbose_name="last seen")),
                ("count", models.PositiveBigIntegerField(default=1, verbose_name="count")),
                ("shadow", models.BooleanField(default=False, verbose_name="shadow")),
                (
                    "state",
                    models.CharField(
                        choices=[("new", "New"), ("reviewed", "Reviewed"), ("ignored", "Ignored")],
                        default="new",
                        max_length=10,
                        verbose_name="state",
                    ),
                ),
                ("reviewer", models.CharField(blank=True, max_length=150, verbose_name="reviewer")),
                (
                    "note",
                    models.TextField(
                        blank=True, help_text="What you found, for your colleagues.", verbose_name="note"
                    ),
                ),
            ],
            options={
                "verbose_name": "violation",
                "verbose_name_plural": "violations",
                "permissions": [("export_violation", "Can export violations")],
                "default_permissions": ("view", "change"),
                "indexes": [
                    models.Index(fields=["subject", "id"], name="ratelimit_v_subject"),
                    models.Index(fields=["label", "id"], name="ratelimit_v_label"),
                    models.Index(fields=["address", "id"], name="ratelimit_v_address"),
                    models.Index(fields=["limit_name", "id"], name="ratelimit_v_limit_name"),
                    models.Index(fields=["state", "id"], name="ratelimit_v_state"),
                    models.Index(fields=["shadow", "id"], name="ratelimit_v_shadow"),
                ],
                "unique_together": {("minute", "key_hash")},
            },
        ),
        migrations.CreateModel(
            name="Limit",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "name",
                    models.SlugField(
                        help_text="Clients see it. A plan's limit replaces the one of the same name for everyone.",
                        verbose_name="name",
                    ),
                ),
                (
                    "rate",
                    models.CharField(
                        help_text="Such as 60/m, 10/5m, 10k/day, 10000/month or unlimited. A new amount keeps what has been used; a new window or algorithm starts every counter afresh.",
                        max_length=60,
                        verbose_name="rate",
                    ),
                ),
                (
                    "algorithm",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("sliding_window", "Sliding window"),
                            ("fixed_window", "Fixed window"),
                            ("sliding_log", "Sliding log"),
                            ("token_bucket", "Token bucket"),
                            ("leaky_bucket", "Leaky bucket"),
                            ("quota", "Calendar quota"),
                            ("concurrency", "Concurrency"),
                        ],
                        help_text="Leave empty for a sliding window, or a calendar quota if the rate is monthly.",
                        max_length=20,
                        verbose_name="algorithm",
                    ),
                ),
                (
                    "burst",
                    models.PositiveIntegerField(
                        blank=True,
                        help_text="Token bucket: how many at once (default: the amount). Leaky: how many may wait (default 5).",
                        null=True,
                        verbose_name="burst",
                    ),
                ),
                (
                    "per",
                    models.CharField(
                        default="subject",
                        help_text="What gets its own counter: subject, user, ip, api_key, global, view, method, header:X, get:X, post:X or url:X, or several joined with +.",
                        max_length=200,
                        verbose_name="per",
                    ),
                ),
                (
                    "counts",
                    models.CharField(
                        choices=[
                            ("requests", "Requests"),
                            ("cost", "The endpoint's cost"),
                            ("charges", "What the code charges"),
                        ],
                        default="requests",
                        help_text="What uses it up.",
                        max_length=20,
                        verbose_name="counts",
                    ),
                ),
                (
                    "refund_on",
                    models.CharField(
                        blank=True,
                        help_text="Statuses that give the charge back, such as 5xx.",
                        max_length=100,
                        verbose_name="refund on",
                    ),
                ),
                (
                    "mode",
                    models.CharField(
                        choices=[
                            ("enforce", "Enforce"),
                            ("shadow", "Shadow: log, but never refuse"),
                            ("off", "Off"),
                        ],
                        default="enforce",
                        help_text="A shadow limit runs beside the enforced one, to show whom it would refuse.",
                        max_length=10,
                        verbose_name="mode",
                    ),
                ),
                (
                    "slot",
                    models.GeneratedField(
                        db_persist=True,
                        expression=django.db.models.expressions.CombinedExpression(
                            django.db.models.expressions.CombinedExpression(
                                django.db.models.functions.comparison.Coalesce(
                                    "plan", 0, output_field=models.BigIntegerField()
                                ),
                                "*",
                                models.Value(2),
                            ),
                            "+",
                            models.Case(models.When(mode="shadow", then=1), default=0),
                        ),
                        output_field=models.BigIntegerField(),
                    ),
                ),
                (
                    "endpoint",
                    models.ForeignKey(
                        help_text="The requests that it applies to.",
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="limits",
                        to="django_ratelimit_plans.endpoint",
                        verbose_name="endpoint",
                    ),
                ),
                (
                    "plan",
                    models.ForeignKey(
                        blank=True,
                        help_text="Leave empty for everyone.",
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="limits",
                        to="django_ratelimit_plans.plan",
                        verbose_name="plan",
                    ),
                ),
            ],
            options={
                "verbose_name": "limit",
                "verbose_name_plural": "limits",
                "ordering": ["name", "pk"],
                "constraints": [models.UniqueConstraint(fields=("name", "slot"), name="ratelimit_one_limit")],
            },
        ),
        migrations.CreateModel(
            name="Assignment",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "subject",
                    models.CharField(
                        help_text="An id such as user:42, org:7 or ip:203.0.113.7.",
                        max_length=190,
                        verbose_name="subject",
                    ),
                ),
                (
                    "expires_at",
                    models.DateTimeField(
                        blank=True,
                        help_text="It ends by itself then. Leave empty to keep it.",
                        null=True,
                        verbose_name="expires at",
                    ),
                ),
                (
                    "quota_day",
                    models.PositiveSmallIntegerField(
                        blank=True,
                        help_text="The day of the month on which monthly quotas start again. Leave empty for the first.",
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(31),
                        ],
                        verbose_name="billing day",
                    ),
                ),
                (
                    "slot",
                    models.GeneratedField(
                        db_persist=True,
                        expression=models.Case(models.When(expires_at__isnull=True, then=0), default=1),
                        output_field=models.IntegerField(),
                    ),
                ),
                (
                    "plan",
                    models.ForeignKey(
                        blank=True,
                        help_text="Leave empty to set only the billing day. One that expires (a trial) wins while it lasts.",
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="assignments",
                        to="django_ratelimit_plans.plan",
                        verbose_name="plan",
                    ),
                ),
            ],
            options={
                "verbose_name": "assignment",
                "verbose_name_plural": "assignments",
                "constraints": [
                    models.UniqueConstraint(fields=("subject", "slot"), name="ratelimit_one_assignment")
                ],
            },
        ),
    ]
