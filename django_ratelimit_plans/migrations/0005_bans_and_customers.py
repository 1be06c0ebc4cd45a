import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("django_ratelimit_plans", "0004_quota_totals"),
    ]

    operations = [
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
            ],
            options={
                "verbose_name": "ban",
                "verbose_name_plural": "bans",
                "default_permissions": ("view",),
            },
        ),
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
                        help_text="Those that count, such as 401 or 404, 5xx.",
                        max_length=100,
                        verbose_name="statuses",
                    ),
                ),
                (
                    "rate",
                    models.CharField(
                        help_text="With 20/m, the twentieth in a minute starts the ban.",
                        max_length=60,
                        verbose_name="rate",
                    ),
                ),
                (
                    "per",
                    models.CharField(
                        choices=[("ip", "Address"), ("subject", "Customer")],
                        default="ip",
                        help_text="Who is counted and banned. A whole office may share one address.",
                        max_length=10,
                        verbose_name="per",
                    ),
                ),
                (
                    "duration",
                    models.CharField(
                        default="10m",
                        help_text="How long a ban lasts.",
                        max_length=30,
                        verbose_name="duration",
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
                        help_text="A shadow rule only shows whom it would ban. Bans hold only while their rule is enforced.",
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
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="MemberUsage",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("subject", models.CharField(max_length=190)),
                ("day", models.DateField(db_index=True)),
                ("member", models.CharField(max_length=190)),
                ("requests", models.BigIntegerField(default=0)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="QuotaShare",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", models.CharField(max_length=32, unique=True)),
                ("subject", models.CharField(db_index=True, max_length=190)),
                ("share", models.FloatField(db_index=True)),
                ("period_end", models.BigIntegerField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AlterModelOptions(
            name="plan",
            options={"ordering": ["position", "pk"], "verbose_name": "plan", "verbose_name_plural": "plans"},
        ),
        migrations.RemoveConstraint(
            model_name="limit",
            name="ratelimit_one_limit",
        ),
        migrations.RemoveConstraint(
            model_name="loginrule",
            name="ratelimit_one_login_rule",
        ),
        migrations.AddField(
            model_name="limit",
            name="counter_name",
            field=models.CharField(blank=True, db_default="", default="", editable=False, max_length=70),
        ),
        migrations.AddField(
            model_name="limit",
            name="is_on",
            field=models.GeneratedField(
                db_persist=True,
                expression=models.Case(
                    models.When(mode="off", then=None), default=1, output_field=models.IntegerField()
                ),
                output_field=models.IntegerField(),
            ),
        ),
        migrations.AddField(
            model_name="limit",
            name="shadow_since",
            field=models.DateTimeField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="loginrule",
            name="is_on",
            field=models.GeneratedField(
                db_persist=True,
                expression=models.Case(
                    models.When(mode="off", then=None), default=1, output_field=models.IntegerField()
                ),
                output_field=models.IntegerField(),
            ),
        ),
        migrations.AddField(
            model_name="override",
            name="only_raises",
            field=models.BooleanField(
                db_default=False,
                default=False,
                help_text="It then has no effect while the customer's plan allows more.",
                verbose_name="only raises",
            ),
        ),
        migrations.AddField(
            model_name="plan",
            name="position",
            field=models.PositiveIntegerField(
                blank=True,
                help_text="Plans are listed from the lowest number up. Leave empty to put it last.",
                null=True,
                verbose_name="position",
            ),
        ),
        migrations.AddField(
            model_name="violation",
            name="has_note",
            field=models.GeneratedField(
                db_persist=True,
                expression=models.Case(models.When(note="", then=0), default=1),
                output_field=models.SmallIntegerField(),
            ),
        ),
        migrations.AddField(
            model_name="violation",
            name="member",
            field=models.CharField(
                blank=True, db_default="", default="", max_length=190, verbose_name="member"
            ),
        ),
        migrations.AddField(
            model_name="violation",
            name="member_label",
            field=models.CharField(blank=True, db_default="", default="", max_length=190),
        ),
        migrations.AddField(
            model_name="violation",
            name="shadow_id",
            field=models.CharField(blank=True, db_default="", default="", editable=False, max_length=40),
        ),
        migrations.AlterField(
            model_name="plan",
            name="default_for",
            field=models.CharField(
                choices=[
                    ("nobody", "Nobody"),
                    ("anonymous", "Anonymous callers"),
                    ("authenticated", "Authenticated callers"),
                ],
                default="nobody",
                help_text="Who gets this plan when they have not been given another. The plan that had this role loses it.",
                max_length=20,
                verbose_name="default for",
            ),
        ),
        migrations.AddIndex(
            model_name="violation",
            index=models.Index(fields=["member", "id"], name="ratelimit_v_member"),
        ),
        migrations.AddIndex(
            model_name="violation",
            index=models.Index(fields=["shadow_id", "id"], name="ratelimit_v_shadow_id"),
        ),
        migrations.AddIndex(
            model_name="violation",
            index=models.Index(fields=["has_note", "id"], name="ratelimit_v_has_note"),
        ),
        migrations.AddConstraint(
            model_name="limit",
            constraint=models.UniqueConstraint(fields=("name", "slot", "is_on"), name="ratelimit_one_limit"),
        ),
        migrations.AddConstraint(
            model_name="loginrule",
            constraint=models.UniqueConstraint(
                fields=("per", "action", "slot", "is_on"), name="ratelimit_one_login_rule"
            ),
        ),
        migrations.AddField(
            model_name="banrule",
            name="endpoint",
            field=models.ForeignKey(
                blank=True,
                help_text="Where responses count. Leave empty for the whole site. A ban always covers the whole site.",
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="ban_rules",
                to="django_ratelimit_plans.endpoint",
                verbose_name="endpoint",
            ),
        ),
        migrations.AddField(
            model_name="ban",
            name="rule",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="django_ratelimit_plans.banrule",
            ),
        ),
        migrations.AddIndex(
            model_name="knownsubject",
            index=models.Index(fields=["counted_as", "seen_at"], name="ratelimit_k_seen_at"),
        ),
        migrations.AddIndex(
            model_name="knownsubject",
            index=models.Index(fields=["counted_as", "label"], name="ratelimit_k_label"),
        ),
        migrations.AlterUniqueTogether(
            name="memberusage",
            unique_together={("subject", "day", "member")},
        ),
        migrations.AddConstraint(
            model_name="banrule",
            constraint=models.UniqueConstraint(
                fields=("name", "slot", "is_on"), name="ratelimit_one_ban_rule"
            ),
        ),
    ]
