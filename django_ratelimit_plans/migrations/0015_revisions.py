import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("django_ratelimit_plans", "0014_subscriptions"),
    ]

    operations = [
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
        migrations.AddField(
            model_name="limit",
            name="former_names",
            field=models.CharField(blank=True, db_default="", default="", editable=False, max_length=1000),
        ),
        migrations.AddField(
            model_name="limittraffic",
            name="began_at",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="usageline",
            name="has_override",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="usageline",
            name="own_cap",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="usageline",
            name="raised_to",
            field=models.BigIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="usageline",
            name="seats",
            field=models.BigIntegerField(db_default=1, default=1),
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
    ]
