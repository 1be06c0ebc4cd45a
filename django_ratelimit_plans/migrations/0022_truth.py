import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("django_ratelimit_plans", "0001_squashed_0021"),
    ]

    operations = [
        migrations.AddField(
            model_name="failedlogin",
            name="by_email",
            field=models.BooleanField(db_default=False, default=False),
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
                choices=[("enforce", "Enforce"), ("shadow", "Shadow: log, but never refuse"), ("off", "Off")],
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
                choices=[("enforce", "Enforce"), ("shadow", "Shadow: log, but never refuse"), ("off", "Off")],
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
