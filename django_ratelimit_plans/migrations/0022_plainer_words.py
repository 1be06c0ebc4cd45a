"""Plainer labels for the admin, whether a failed login gave an email address, and corrected bills."""

import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("django_ratelimit_plans", "0021_groups_and_waivers"),
    ]

    operations = [
        migrations.AddField(model_name="revision", name="bills", field=models.JSONField(default=dict)),
        migrations.AlterModelOptions(
            name="override",
            options={"verbose_name": "custom limit", "verbose_name_plural": "custom limits"},
        ),
        migrations.AddField(
            model_name="failedlogin",
            name="by_email",
            field=models.BooleanField(db_default=False, default=False),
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
            model_name="banrule",
            name="duration",
            field=models.CharField(
                default="10m",
                help_text="How long a ban lasts, such as 10m for ten minutes, or 1d for a day.",
                max_length=30,
                verbose_name="duration",
            ),
        ),
        migrations.AlterField(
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
        migrations.AlterField(
            model_name="banrule",
            name="mode",
            field=models.CharField(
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
        migrations.AlterField(
            model_name="banrule",
            name="on",
            field=models.CharField(
                help_text="Their numbers, with commas between: 401 (not signed in), 403 (not permitted) or 404 (no such page).",
                max_length=100,
                verbose_name="errors that count",
            ),
        ),
        migrations.AlterField(
            model_name="banrule",
            name="per",
            field=models.CharField(
                choices=[("ip", "Address"), ("subject", "Customer")],
                default="ip",
                help_text="Who is counted and banned. A whole office may share one address.",
                max_length=10,
                verbose_name="count by",
            ),
        ),
        migrations.AlterField(
            model_name="banrule",
            name="rate",
            field=models.CharField(
                help_text="With 20/m, the twentieth in a minute starts the ban.",
                max_length=60,
                verbose_name="errors before a ban",
            ),
        ),
        migrations.AlterField(
            model_name="endpoint",
            name="slug",
            field=models.SlugField(
                help_text="The site's code may use it, so ask before changing it.",
                unique=True,
                verbose_name="short name",
            ),
        ),
        migrations.AlterField(
            model_name="endpoint",
            name="views",
            field=models.TextField(
                blank=True,
                help_text="For developers: URL names, one a line, such as shop:search.",
                verbose_name="views",
            ),
        ),
        migrations.AlterField(
            model_name="limit",
            name="algorithm",
            field=models.CharField(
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
        migrations.AlterField(
            model_name="limit",
            name="burst",
            field=models.PositiveIntegerField(
                blank=True,
                help_text="Usually empty. How many may come at once to a token bucket, or wait in line at a leaky one.",
                null=True,
                verbose_name="most at once",
            ),
        ),
        migrations.AlterField(
            model_name="limit",
            name="mode",
            field=models.CharField(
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
        migrations.AlterField(
            model_name="limit",
            name="per",
            field=models.CharField(
                default="subject",
                help_text="Who gets the whole amount. A customer may be an organisation of several users.",
                max_length=200,
                verbose_name="counted",
            ),
        ),
        migrations.AlterField(
            model_name="limit",
            name="rate",
            field=models.CharField(
                help_text="Such as 60/m (60 a minute), 10/5m, 10k/day, 10000/month, 12000/year or unlimited. A new amount keeps what customers have used. Another period or algorithm has a count of its own.",
                max_length=60,
                verbose_name="rate",
            ),
        ),
        migrations.AlterField(
            model_name="limit",
            name="refund_on",
            field=models.CharField(
                blank=True,
                help_text="Requests whose answer has one of these statuses do not count. For the site's own failures, write 5xx.",
                max_length=100,
                verbose_name="not counted on",
            ),
        ),
        migrations.AlterField(
            model_name="loginrule",
            name="action",
            field=models.CharField(
                choices=[("lock", "Lock"), ("challenge", "Ask for a CAPTCHA")],
                default="lock",
                help_text="What happens after that many.",
                max_length=20,
                verbose_name="action",
            ),
        ),
        migrations.AlterField(
            model_name="loginrule",
            name="lockout",
            field=models.CharField(
                default="1m",
                help_text="Such as 1m for a minute, or 2h for two hours. Each lock that follows is twice as long.",
                max_length=30,
                verbose_name="first lock",
            ),
        ),
        migrations.AlterField(
            model_name="loginrule",
            name="max_lockout",
            field=models.CharField(
                default="1h",
                help_text="Where the doubling stops.",
                max_length=30,
                verbose_name="longest lock",
            ),
        ),
        migrations.AlterField(
            model_name="loginrule",
            name="mode",
            field=models.CharField(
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
        migrations.AlterField(
            model_name="loginrule",
            name="per",
            field=models.CharField(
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
        migrations.AlterField(
            model_name="loginrule",
            name="rate",
            field=models.CharField(
                help_text="How many are allowed, such as 5/m for 5 a minute, or 50/h for 50 an hour.",
                max_length=60,
                verbose_name="failed logins",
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
        migrations.AlterField(
            model_name="plan",
            name="slug",
            field=models.SlugField(
                help_text="The site's code may use it, so ask before changing it.",
                unique=True,
                verbose_name="short name",
            ),
        ),
        migrations.AlterField(
            model_name="violation",
            name="count",
            field=models.PositiveBigIntegerField(default=1, verbose_name="refusals"),
        ),
        migrations.AlterField(
            model_name="violation",
            name="first_seen",
            field=models.DateTimeField(verbose_name="first refused"),
        ),
        migrations.AlterField(
            model_name="violation",
            name="label",
            field=models.CharField(blank=True, max_length=190, verbose_name="name"),
        ),
        migrations.AlterField(
            model_name="violation",
            name="last_seen",
            field=models.DateTimeField(verbose_name="last refused"),
        ),
        migrations.AlterField(
            model_name="violation",
            name="shadow",
            field=models.BooleanField(default=False, verbose_name="watching only"),
        ),
    ]
