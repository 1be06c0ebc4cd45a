"""Makes the tables of a new database at once, as for each run of a project's tests. Others upgrade step by step.

It adds no rows, so that none can clash with those of a dump.
"""

from importlib import import_module

import django.core.validators
import django.db.models.deletion
import django.db.models.expressions
import django.db.models.functions.comparison
from django.db import migrations, models

from . import _readable_times

compare_ids_exactly = import_module(f"{__package__}.0014_update_rows").compare_ids_exactly


class Migration(migrations.Migration):
    initial = True

    replaces = [
        ("django_ratelimit_plans", name)
        for name in (
            "0001_initial",
            "0002_login_rules",
            "0003_database_store_and_ledger",
            "0004_quota_totals",
            "0005_bans_and_customers",
            "0006_first_customers",
            "0007_overage_and_credits",
            "0008_shadow_history",
            "0009_former_billing_days",
            "0010_traffic_and_shedding",
            "0011_first_traffic",
            "0012_billing_and_revisions",
            "0013_move_usage",
            "0014_update_rows",
            "0015_last_old_usage",
            "0016_keys_and_totals",
            "0017_names_to_keys",
            "0018_readable_times",
            "0019_deleted_login_rules",
            "0020_yearly_quotas",
            "0021_groups_and_waivers",
            "0022_plainer_words",
        )
    ]

    operations = [
        migrations.CreateModel(
            name="BanRule",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.SlugField(help_text="Such as bad-tokens.", verbose_name="name")),
                (
                    "on",
                    models.CharField(
                        help_text="Their numbers, with commas between: 401 (not signed in), 403 (not permitted) or 404 (no such page).",
                        max_length=100,
                        verbose_name="errors that count",
                    ),
                ),
                (
                    "rate",
                    models.CharField(
                        help_text="With 20/m, the twentieth in a minute starts the ban.",
                        max_length=60,
                        verbose_name="errors before a ban",
                    ),
                ),
                (
                    "per",
                    models.CharField(
                        choices=[("ip", "Address"), ("subject", "Customer")],
                        default="ip",
                        help_text="Who is counted and banned. A whole office may share one address.",
                        max_length=10,
                        verbose_name="count by",
                    ),
                ),
                (
                    "duration",
                    models.CharField(
                        default="10m",
                        help_text="How long a ban lasts, such as 10m for ten minutes, or 1d for a day.",
                        max_length=30,
                        verbose_name="duration",
                    ),
                ),
                (
                    "max_duration",
                    models.CharField(
                        blank=True,
                        default="",
                        help_text="A ban within a day of the end of the last one lasts twice as long, up to this. Leave empty for bans of equal length.",
                        max_length=30,
                        verbose_name="longest duration",
                    ),
                ),
                (
                    "mode",
                    models.CharField(
                        choices=[
                            ("enforce", "Enforce"),
                            ("shadow", "Watch only: log, but never refuse"),
                            ("off", "Off"),
                        ],
                        default="enforce",
                        help_text="A rule that is watching only bans nobody, and shows whom it would have banned. Bans hold only while their rule is enforced.",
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
                (
                    "is_on",
                    models.GeneratedField(
                        db_persist=True,
                        expression=models.Case(
                            models.When(mode="off", then=None), default=1, output_field=models.IntegerField()
                        ),
                        output_field=models.IntegerField(),
                    ),
                ),
            ],
            options={
                "verbose_name": "ban rule",
                "verbose_name_plural": "ban rules",
                "ordering": ["name", "pk"],
            },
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
                ("pending_since", models.BigIntegerField(db_index=True, null=True)),
                ("tag", models.CharField(max_length=16, null=True)),
                ("lines", models.JSONField(null=True)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Counter",
            fields=[
                ("id", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("expires", models.BigIntegerField(db_index=True)),
                ("state", models.TextField()),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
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
                        help_text="The site's code may use it, so ask before changing it.",
                        unique=True,
                        verbose_name="short name",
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
                        help_text="For developers: URL names, one a line, such as shop:search.",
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
                        help_text="No limit that is set here applies to these requests.",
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
                ("by_email", models.BooleanField(db_default=False, default=False)),
            ],
            options={
                "abstract": False,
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
                "abstract": False,
                "default_permissions": (),
            },
        ),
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
                ("time", models.IntegerField(null=True)),
                ("until", models.DateField()),
                ("until_time", models.IntegerField(db_default=0, default=0)),
                ("year_until", models.BigIntegerField(null=True)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="IndexEntry",
            fields=[
                ("id", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("expires", models.BigIntegerField(db_index=True)),
                ("name", models.CharField(db_index=True, max_length=64)),
                ("entry", models.TextField()),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="JournalLine",
            fields=[
                ("id", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("expires", models.BigIntegerField(db_index=True)),
                ("journal", models.CharField(db_index=True, max_length=64)),
                ("note", models.TextField()),
                ("amount", models.BigIntegerField()),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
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
                        help_text="The site's code may use it, so ask before changing it.",
                        unique=True,
                        verbose_name="short name",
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
                    "description",
                    models.CharField(
                        blank=True,
                        db_default="",
                        default="",
                        help_text="Plain text for your pricing page.",
                        max_length=500,
                        validators=[django.core.validators.ProhibitNullCharactersValidator()],
                        verbose_name="description",
                    ),
                ),
                (
                    "listed",
                    models.BooleanField(
                        db_default=True,
                        default=True,
                        help_text="Shows it on your pricing page. Customers keep a plan that is no longer listed.",
                        verbose_name="listed",
                    ),
                ),
                (
                    "default_for",
                    models.CharField(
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
                (
                    "position",
                    models.PositiveIntegerField(
                        blank=True,
                        help_text="From the cheapest plan up. Buying one ends a trial of a lower one. Leave empty to put it last.",
                        null=True,
                        verbose_name="position",
                    ),
                ),
            ],
            options={
                "verbose_name": "plan",
                "verbose_name_plural": "plans",
                "ordering": ["position", "pk"],
            },
        ),
        migrations.CreateModel(
            name="Receipt",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("worker", models.CharField(max_length=32, unique=True)),
                ("last_batch", models.BigIntegerField(default=0)),
                ("recovered", models.JSONField(default=dict)),
                ("written_at", models.BigIntegerField(default=0)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="RenamedLimit",
            fields=[
                ("key", models.CharField(max_length=100, primary_key=True, serialize=False)),
                ("name", models.CharField(max_length=100)),
            ],
            options={
                "abstract": False,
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
                ("bills", models.JSONField(default=dict)),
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
                "abstract": False,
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
                "abstract": False,
                "default_permissions": (),
            },
        ),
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
                        choices=[
                            ("allow", "Allow: lift the limits that are set in this admin"),
                            ("block", "Block: refuse everything"),
                        ],
                        help_text="Somebody who is both blocked and allowed is blocked.",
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
                        verbose_name="customer",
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
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(
                            ("expires_at", None),
                            models.Q(
                                _readable_times.IsOnTheCalendar("expires_at"),
                                (
                                    "expires_at__range",
                                    (models.Value("1969-12-31"), models.Value("9000-01-03")),
                                ),
                            ),
                            _connector="OR",
                        ),
                        name="ratelimit_accessrule_expires_at",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Ban",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("subject", models.CharField(db_index=True, max_length=190)),
                ("label", models.CharField(blank=True, max_length=190)),
                ("expires_at", models.DateTimeField(db_index=True)),
                ("lifted_at", models.DateTimeField(db_index=True, null=True)),
                ("duration", models.BigIntegerField(null=True)),
                (
                    "rule",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="django_ratelimit_plans.banrule",
                    ),
                ),
            ],
            options={
                "verbose_name": "ban",
                "verbose_name_plural": "bans",
                "default_permissions": ("view",),
            },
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
                ("limit_key", models.CharField(max_length=100)),
                ("amount", models.BigIntegerField()),
                ("reference", models.CharField(blank=True, max_length=255)),
                ("once", models.CharField(max_length=64)),
                ("author", models.CharField(blank=True, max_length=150)),
                ("granted_at", models.DateTimeField()),
                ("expires_at", models.BigIntegerField(null=True)),
                ("revoked_at", models.BigIntegerField(null=True)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "unique_together": {("subject", "limit_key", "once")},
            },
        ),
        migrations.AddField(
            model_name="banrule",
            name="endpoint",
            field=models.ForeignKey(
                blank=True,
                help_text="Where errors count. Leave empty for the whole site. A ban always covers the whole site.",
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="ban_rules",
                to="django_ratelimit_plans.endpoint",
                verbose_name="endpoint",
            ),
        ),
        migrations.CreateModel(
            name="KnownSubject",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("subject", models.CharField(max_length=190, unique=True)),
                ("label", models.CharField(blank=True, db_index=True, max_length=190)),
                ("resolver_plan", models.CharField(blank=True, max_length=50)),
                ("counted_as", models.CharField(blank=True, max_length=190)),
                ("seen_at", models.BigIntegerField(default=0)),
                ("own_at", models.BigIntegerField(default=0)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["counted_as", "seen_at"], name="ratelimit_k_seen_at"),
                    models.Index(fields=["counted_as", "label"], name="ratelimit_k_label"),
                ],
            },
        ),
        migrations.CreateModel(
            name="LimitTraffic",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("limit_id", models.BigIntegerField()),
                ("plan", models.CharField(blank=True, max_length=50)),
                ("form", models.CharField(max_length=12)),
                ("amount", models.BigIntegerField()),
                ("day", models.DateField(db_index=True)),
                ("began_at", models.BigIntegerField(null=True)),
                ("positions", models.JSONField(default=list)),
                ("nearest", models.JSONField(default=list)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "unique_together": {("limit_id", "day", "plan", "form", "amount")},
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
                        verbose_name="count by",
                    ),
                ),
                (
                    "rate",
                    models.CharField(
                        help_text="How many are allowed, such as 5/m for 5 a minute, or 50/h for 50 an hour.",
                        max_length=60,
                        verbose_name="failed logins",
                    ),
                ),
                (
                    "action",
                    models.CharField(
                        choices=[("lock", "Lock"), ("challenge", "Ask for a CAPTCHA")],
                        default="lock",
                        help_text="What happens after that many.",
                        max_length=20,
                        verbose_name="action",
                    ),
                ),
                (
                    "lockout",
                    models.CharField(
                        default="1m",
                        help_text="Such as 1m for a minute, or 2h for two hours. Each lock that follows is twice as long.",
                        max_length=30,
                        verbose_name="first lock",
                    ),
                ),
                (
                    "max_lockout",
                    models.CharField(
                        default="1h",
                        help_text="Where the doubling stops.",
                        max_length=30,
                        verbose_name="longest lock",
                    ),
                ),
                (
                    "mode",
                    models.CharField(
                        choices=[
                            ("enforce", "Enforce"),
                            ("shadow", "Watch only: log, but never refuse"),
                            ("off", "Off"),
                        ],
                        default="enforce",
                        help_text="A rule that is watching only stops nobody, and shows whom it would have stopped.",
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
                (
                    "is_on",
                    models.GeneratedField(
                        db_persist=True,
                        expression=models.Case(
                            models.When(mode="off", then=None), default=1, output_field=models.IntegerField()
                        ),
                        output_field=models.IntegerField(),
                    ),
                ),
            ],
            options={
                "verbose_name": "login rule",
                "verbose_name_plural": "login rules",
                "ordering": ["pk"],
                "constraints": [
                    models.UniqueConstraint(
                        fields=("per", "action", "slot", "is_on"), name="ratelimit_one_login_rule"
                    )
                ],
            },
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
                ("limit_key", models.CharField(max_length=100)),
                ("amount", models.BigIntegerField()),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "unique_together": {("subject", "limit_key")},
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
                        verbose_name="customer",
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
                        help_text="The limit that it replaces, for this customer alone.",
                        verbose_name="limit name",
                    ),
                ),
                (
                    "rate",
                    models.CharField(
                        help_text="Such as 5000/month. Keep the limit's own period, or what they have used starts from 0.",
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
                    "only_raises",
                    models.BooleanField(
                        db_default=False,
                        default=False,
                        help_text="It then has no effect while the customer's plan allows more.",
                        verbose_name="only raises",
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
                "verbose_name": "custom limit",
                "verbose_name_plural": "custom limits",
                "constraints": [
                    models.UniqueConstraint(
                        fields=("subject", "name", "slot"), name="ratelimit_one_override"
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            ("expires_at", None),
                            models.Q(
                                _readable_times.IsOnTheCalendar("expires_at"),
                                (
                                    "expires_at__range",
                                    (models.Value("1969-12-31"), models.Value("9000-01-03")),
                                ),
                            ),
                            _connector="OR",
                        ),
                        name="ratelimit_override_expires_at",
                    ),
                ],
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
                        help_text="Such as 60/m (60 a minute), 10/5m, 10k/day, 10000/month, 12000/year or unlimited. A new amount keeps what customers have used. Another period or algorithm has a count of its own.",
                        max_length=60,
                        verbose_name="rate",
                    ),
                ),
                (
                    "algorithm",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("sliding_window", "Sliding window: the past minute, hour or day"),
                            ("fixed_window", "Fixed window: starts again when each window ends"),
                            ("sliding_log", "Sliding log: exact, for small amounts"),
                            ("token_bucket", "Token bucket: what is unused can be saved up"),
                            ("leaky_bucket", "Leaky bucket: requests wait in line"),
                            ("quota", "Calendar quota: renews on a date"),
                            ("concurrency", "Concurrency: how many at once"),
                        ],
                        help_text="Usually empty, which counts the past minute or hour, or the billing month.",
                        max_length=20,
                        verbose_name="algorithm",
                    ),
                ),
                (
                    "burst",
                    models.PositiveIntegerField(
                        blank=True,
                        help_text="Usually empty. How many may come at once to a token bucket, or wait in line at a leaky one.",
                        null=True,
                        verbose_name="most at once",
                    ),
                ),
                (
                    "per",
                    models.CharField(
                        default="subject",
                        help_text="Who gets the whole amount. A customer may be an organisation of several users.",
                        max_length=200,
                        verbose_name="counted",
                    ),
                ),
                (
                    "counts",
                    models.CharField(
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
                (
                    "refund_on",
                    models.CharField(
                        blank=True,
                        help_text="Requests whose answer has one of these statuses do not count. For the site's own failures, write 5xx.",
                        max_length=100,
                        verbose_name="not counted on",
                    ),
                ),
                (
                    "mode",
                    models.CharField(
                        choices=[
                            ("enforce", "Enforce"),
                            ("soft", "Soft: allow use past the amount, as overage"),
                            ("shadow", "Watch only: log, but never refuse"),
                            ("off", "Off"),
                        ],
                        default="enforce",
                        help_text="A limit that is watching only runs beside the enforced one, to show whom it would refuse.",
                        max_length=10,
                        verbose_name="mode",
                    ),
                ),
                (
                    "message",
                    models.CharField(
                        blank=True,
                        db_default="",
                        default="",
                        help_text="Plain text for a refused client, such as where to upgrade. Leave empty for the usual one.",
                        max_length=300,
                        validators=[django.core.validators.ProhibitNullCharactersValidator()],
                        verbose_name="message",
                    ),
                ),
                (
                    "status",
                    models.PositiveSmallIntegerField(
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
                (
                    "per_seat",
                    models.BooleanField(
                        db_default=False,
                        default=False,
                        help_text="The amount is multiplied by the number of seats in the customer's subscription.",
                        verbose_name="per seat",
                    ),
                ),
                (
                    "max_overage",
                    models.PositiveBigIntegerField(
                        blank=True,
                        help_text="For a soft quota: a customer is refused after this much overage in one period.",
                        null=True,
                        validators=[django.core.validators.MaxValueValidator(1000000000000)],
                        verbose_name="cap on overage",
                    ),
                ),
                (
                    "alert_at",
                    models.CharField(
                        blank=True,
                        db_default="80, 100",
                        default="80, 100",
                        help_text="For a quota: the percentages used at which your site can warn the customer.",
                        max_length=100,
                        verbose_name="alert at",
                    ),
                ),
                (
                    "counter_name",
                    models.CharField(blank=True, db_default="", default="", editable=False, max_length=70),
                ),
                ("shadow_since", models.DateTimeField(editable=False, null=True)),
                (
                    "former_names",
                    models.CharField(blank=True, db_default="", default="", editable=False, max_length=1000),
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
                    "is_on",
                    models.GeneratedField(
                        db_persist=True,
                        expression=models.Case(
                            models.When(mode="off", then=None), default=1, output_field=models.IntegerField()
                        ),
                        output_field=models.IntegerField(),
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
                        verbose_name="customer",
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
                    "anchor",
                    models.DateTimeField(
                        blank=True,
                        help_text="In place of a billing day: monthly quotas start again at this day and time, and yearly ones on its anniversary.",
                        null=True,
                        verbose_name="exact start of billing",
                    ),
                ),
                (
                    "quantity",
                    models.PositiveIntegerField(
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
                (
                    "ends_at",
                    models.DateTimeField(
                        blank=True,
                        help_text="Leave empty if it goes on.",
                        null=True,
                        verbose_name="subscription ends at",
                    ),
                ),
                ("as_of", models.BigIntegerField(editable=False, null=True)),
                ("trial_ends_at", models.DateTimeField(editable=False, null=True)),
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
                (
                    "then",
                    models.ForeignKey(
                        blank=True,
                        help_text="Leave empty for the default plan.",
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="later_assignments",
                        to="django_ratelimit_plans.plan",
                        verbose_name="plan after that",
                    ),
                ),
            ],
            options={
                "verbose_name": "assignment",
                "verbose_name_plural": "assignments",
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
                ("amount", models.BigIntegerField(db_default=0, default=0)),
                ("subject", models.CharField(blank=True, max_length=190)),
                ("label", models.CharField(blank=True, max_length=190)),
                ("plan", models.CharField(blank=True, db_default="", default="", max_length=50)),
                ("limit_key", models.CharField(max_length=100)),
                ("used", models.BigIntegerField(db_default=0, default=0)),
                ("due_at", models.BigIntegerField(db_index=True, null=True)),
                ("failures", models.IntegerField(db_default=0, default=0)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "unique_together": {("key", "period_end", "percent", "amount")},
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
                "abstract": False,
                "default_permissions": (),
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
                ("limit_key", models.CharField(max_length=100)),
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
                ("lines", models.JSONField(null=True)),
                ("invoice", models.CharField(blank=True, max_length=255)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["start", "id"], name="ratelimit_statement_order"),
                    models.Index(fields=["invoice", "start", "id"], name="ratelimit_statement_invoice"),
                ],
                "unique_together": {("account_id", "start")},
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
                "abstract": False,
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
                "permissions": [
                    ("reset_counter", "Can reset a customer's counter"),
                    ("grant_credits", "Can grant credits"),
                    ("waive_overage", "Can waive overage"),
                    ("export_usage", "Can export usage"),
                ],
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
                ("before", models.JSONField(null=True)),
            ],
            options={
                "abstract": False,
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
                ("limit_key", models.CharField(db_index=True, max_length=100)),
                ("subject", models.CharField(blank=True, db_index=True, max_length=190)),
                ("payer", models.CharField(blank=True, db_default="", default="", max_length=190)),
                ("stated_until", models.BigIntegerField(db_default=0, default=0)),
                ("total", models.CharField(max_length=200, null=True)),
                ("allowance", models.BigIntegerField(null=True)),
                ("share", models.FloatField(db_index=True, null=True)),
                ("share_until", models.BigIntegerField(null=True)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "unique_together": {("tag", "limit_key")},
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
                ("summary", models.JSONField(null=True)),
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
                "abstract": False,
                "default_permissions": (),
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
                ("last_reset_at", models.BigIntegerField(default=0)),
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
                "abstract": False,
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="UsageGroup",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("group", models.TextField()),
                ("used", models.BigIntegerField()),
                ("stated", models.BigIntegerField(null=True)),
                (
                    "line",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="groups",
                        to="django_ratelimit_plans.usageline",
                    ),
                ),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
            },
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
                ("subject", models.CharField(blank=True, max_length=190, verbose_name="customer id")),
                ("label", models.CharField(blank=True, max_length=190, verbose_name="name")),
                (
                    "member",
                    models.CharField(
                        blank=True, db_default="", default="", max_length=190, verbose_name="member"
                    ),
                ),
                ("member_label", models.CharField(blank=True, db_default="", default="", max_length=190)),
                (
                    "shadow_id",
                    models.CharField(blank=True, db_default="", default="", editable=False, max_length=40),
                ),
                ("plan", models.CharField(blank=True, max_length=50, verbose_name="plan")),
                ("resolver_plan", models.CharField(blank=True, editable=False, max_length=50)),
                ("address", models.CharField(blank=True, max_length=45, verbose_name="address")),
                ("method", models.CharField(blank=True, max_length=10, verbose_name="method")),
                ("route", models.CharField(blank=True, max_length=200, verbose_name="page")),
                ("minute", models.DateTimeField(verbose_name="minute")),
                ("first_seen", models.DateTimeField(verbose_name="first refused")),
                ("last_seen", models.DateTimeField(verbose_name="last refused")),
                ("count", models.PositiveBigIntegerField(default=1, verbose_name="refusals")),
                ("cost", models.BigIntegerField(null=True, verbose_name="asked for")),
                ("remaining", models.BigIntegerField(null=True, verbose_name="left")),
                ("retry_after", models.BigIntegerField(null=True)),
                ("is_reservation", models.BooleanField(null=True)),
                ("shadow", models.BooleanField(default=False, verbose_name="watching only")),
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
                (
                    "has_note",
                    models.GeneratedField(
                        db_persist=True,
                        expression=models.Case(models.When(note="", then=0), default=1),
                        output_field=models.SmallIntegerField(),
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
                    models.Index(fields=["member", "id"], name="ratelimit_v_member"),
                    models.Index(fields=["shadow_id", "id"], name="ratelimit_v_shadow_id"),
                    models.Index(fields=["has_note", "id"], name="ratelimit_v_has_note"),
                ],
                "unique_together": {("minute", "key_hash")},
            },
        ),
        migrations.CreateModel(
            name="Waiver",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("subject", models.CharField(max_length=190)),
                ("limit_key", models.CharField(max_length=100)),
                ("amount", models.BigIntegerField()),
                ("parts", models.JSONField()),
                ("reference", models.CharField(max_length=255)),
                ("once", models.CharField(max_length=64)),
                ("reason", models.CharField(blank=True, max_length=500)),
                ("author", models.CharField(blank=True, max_length=150)),
                ("at", models.BigIntegerField()),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "unique_together": {("subject", "limit_key", "once")},
            },
        ),
        migrations.AddConstraint(
            model_name="banrule",
            constraint=models.UniqueConstraint(
                fields=("name", "slot", "is_on"), name="ratelimit_one_ban_rule"
            ),
        ),
        migrations.AddConstraint(
            model_name="limit",
            constraint=models.UniqueConstraint(fields=("name", "slot", "is_on"), name="ratelimit_one_limit"),
        ),
        migrations.AddConstraint(
            model_name="assignment",
            constraint=models.UniqueConstraint(fields=("subject", "slot"), name="ratelimit_one_assignment"),
        ),
        migrations.AddConstraint(
            model_name="assignment",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    ("expires_at", None),
                    models.Q(
                        _readable_times.IsOnTheCalendar("expires_at"),
                        ("expires_at__range", (models.Value("1969-12-31"), models.Value("9000-01-03"))),
                    ),
                    _connector="OR",
                ),
                name="ratelimit_assignment_expires_at",
            ),
        ),
        migrations.AddConstraint(
            model_name="assignment",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    ("anchor", None),
                    models.Q(
                        _readable_times.IsOnTheCalendar("anchor"),
                        ("anchor__range", (models.Value("1969-12-31"), models.Value("9000-01-03"))),
                    ),
                    _connector="OR",
                ),
                name="ratelimit_assignment_anchor",
            ),
        ),
        migrations.AddConstraint(
            model_name="assignment",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    ("ends_at", None),
                    models.Q(
                        _readable_times.IsOnTheCalendar("ends_at"),
                        ("ends_at__range", (models.Value("1969-12-31"), models.Value("9000-01-03"))),
                    ),
                    _connector="OR",
                ),
                name="ratelimit_assignment_ends_at",
            ),
        ),
        migrations.AddConstraint(
            model_name="assignment",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    ("trial_ends_at", None),
                    models.Q(
                        _readable_times.IsOnTheCalendar("trial_ends_at"),
                        ("trial_ends_at__range", (models.Value("1969-12-31"), models.Value("9000-01-03"))),
                    ),
                    _connector="OR",
                ),
                name="ratelimit_assignment_trial_ends_at",
            ),
        ),
        migrations.AddIndex(
            model_name="rulechange",
            index=models.Index(fields=["kind", "row_id", "id"], name="ratelimit_rule_history"),
        ),
        migrations.AlterUniqueTogether(
            name="checkpoint",
            unique_together={("account", "end")},
        ),
        migrations.AddIndex(
            model_name="usageline",
            index=models.Index(fields=["account", "at"], name="ratelimit_line_order"),
        ),
        migrations.RunPython(
            compare_ids_exactly, migrations.RunPython.noop, atomic=False, hints={"model_name": "assignment"}
        ),
    ]
