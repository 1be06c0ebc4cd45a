"""What earlier versions stored opens whole. README.md says how the fixtures were made."""

import json
import re
from collections import Counter
from io import StringIO
from pathlib import Path

import pytest
from django.apps import apps
from django.conf import global_settings
from django.core import serializers
from django.core.management import call_command
from django.core.management.color import no_style
from django.db import connection
from django.db.migrations.recorder import MigrationRecorder

from django_ratelimit_plans import charge, grant, history, migrations, stores, testing, usage
from django_ratelimit_plans.core import clock
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.models import Plan, UsageAccount, UsageLine
from tests.migrating import APP, migrate_to
from tests.shortcuts import command

from . import billing, scenario, subscriptions

LAST_MIGRATION = {"v1": "0002_login_rules", "v2": "0011_first_traffic", "v3": "0014_update_rows"}
# Nothing read these columns. The totals repeated what the days add up to, and accounts hold the shares.
DROPPED = {"quotatotal", "quotashare", "creditgrant.counter", "limit.traffic_since"} | {
    f"limittraffic.{name}" for name in ("peaks", "refunds", "refused_costs")
}


@pytest.fixture(params=LAST_MIGRATION)
def folder(request):
    return Path(__file__).parent / request.param


def saved_rows(folder):
    return json.loads((folder / "rows.json").read_text())


@pytest.fixture
def upgraded(folder, db, redis, settings, configure):
    """The saved rows, put in the tables of their day and then migrated."""
    old_apps = migrate_to(LAST_MIGRATION[folder.name])
    old_apps.get_model(APP, "LoginRule").objects.all().delete()
    for row in sorted(saved_rows(folder), key=lambda row: row["model"].endswith((".limit", ".assignment"))):
        model = old_apps.get_model(row["model"])
        fields = {model._meta.get_field(name): value for name, value in row["fields"].items()}
        model.objects.create(pk=row["pk"], **{f.attname: v for f, v in fields.items() if not f.generated})
    with connection.cursor() as cursor:
        for sql in connection.ops.sequence_reset_sql(no_style(), old_apps.get_app_config(APP).get_models()):
            cursor.execute(sql)
    migrate_to()

    for name, value in scenario.SETTINGS.items():
        setattr(settings, name, value)
    configure(SUBJECT=scenario.subject)
    with testing.clock(scenario.END):
        yield


def restore_redis(folder, redis):
    for key, value in json.loads((folder / "redis.json").read_text()).items():
        redis.client.set(key, bytes.fromhex(value), ex=3600)


def calls_left():
    return {name: sum(call() for _ in range(25)) for name, (call, _, _) in scenario.QUOTAS.items()}


EXPECTED_LEFT = {name: left for name, (_, _, left) in scenario.QUOTAS.items()}


def test_every_row_keeps_every_value(upgraded, folder):
    days = Counter()
    for saved in saved_rows(folder):
        if saved["model"] == f"{APP}.quotausage":  # these have become lines
            fields = saved["fields"]
            days[fields["key"][1:17], fields["day"]] += fields["used"]
            continue
        kind = saved["model"].partition(".")[2]
        if kind in DROPPED:
            continue
        saved["fields"] = {
            name: each for name, each in saved["fields"].items() if f"{kind}.{name}" not in DROPPED
        }
        if kind in ("usageaccount", "creditgrant", "overagecap", "quotanotice", "statement"):
            name = saved["fields"].pop("name")
            saved["fields"]["limit_key"] = {"wallet": "prepaid", "phrases": "words"}.get(name, name)
        if kind == "usageline":
            saved["fields"]["last_reset_at"] = saved["fields"].pop("counts_from")
        row = apps.get_model(saved["model"]).objects.get(pk=saved["pk"])
        if (
            kind == "limittraffic" and folder.name == "v2"
        ):  # a plan now goes by its pk, and the form is another hash
            slug = saved["fields"]["plan"]
            saved["fields"] |= {"plan": slug and str(Plan.objects.get(slug=slug).pk), "form": row.form}
        (now,) = json.loads(serializers.serialize("json", [row]))
        assert {name: now["fields"][name] for name in saved["fields"]} == saved["fields"]
    if folder.name != "v3":
        for line in UsageLine.objects.select_related("account"):
            days[line.account.tag, str(line.day)] -= line.used
        assert set(days.values()) == {0}


@pytest.mark.parametrize("folder", ["v2", "v3"], indirect=True)
def test_customers_keep_their_rank(upgraded, folder):
    shares = [row["fields"] for row in saved_rows(folder) if row["fields"].get("share")]
    kept = UsageAccount.objects.filter(share__gt=0).values_list("subject", "share", "share_until")
    assert (
        sorted(kept) == sorted((each["subject"], each["share"], each["period_end"]) for each in shares) != []
    )


def test_the_rules_file_says_what_the_rows_say(upgraded, folder):
    assert command("apply", str(folder / "rules.toml"), "--prune") == "No changes.\n"


def test_the_rules_file_fills_an_empty_database(db, folder):
    command("apply", str(folder / "rules.toml"))
    assert set((folder / "rules.toml").read_text().splitlines()) <= set(command("export").splitlines())


def test_quotas_carry_on_from_both(upgraded, folder, redis):
    restore_redis(folder, redis)
    assert calls_left() == EXPECTED_LEFT


def test_quotas_carry_on_from_the_database_when_redis_is_empty(upgraded):
    assert calls_left() == EXPECTED_LEFT


def test_quotas_carry_on_in_the_database_store(upgraded, settings, configure):
    settings.CACHES = global_settings.CACHES
    configure(SINGLE_PROCESS=False)
    assert calls_left() == EXPECTED_LEFT


def test_a_bucket_carries_on_from_redis(upgraded, folder, redis):
    restore_redis(folder, redis)
    assert sum(scenario.search() for _ in range(9)) == 4


def test_a_block_holds(upgraded):
    assert not scenario.blocked()
    assert scenario.get("/api/items/", "org:other")()


since_billing = pytest.mark.parametrize("folder", ["v2", "v3"], indirect=True)


@since_billing
@pytest.mark.parametrize("redis_is_kept", [True, False])
def test_every_day_and_every_balance_reads_the_same(upgraded, folder, redis, redis_is_kept):
    if redis_is_kept:
        restore_redis(folder, redis)
    saved = json.loads((folder / "figures.json").read_text())
    assert billing.figures() == saved
    command("prune")
    assert billing.figures() == saved


@pytest.mark.parametrize("folder", ["v3"], indirect=True)
@pytest.mark.parametrize("redis_is_kept", [True, False])
def test_subscribers_read_the_same_and_their_references_hold(upgraded, folder, redis, redis_is_kept):
    if redis_is_kept:
        restore_redis(folder, redis)
    saved = json.loads((folder / "subscriptions.json").read_text())
    assert subscriptions.figures() == saved
    for name, reference in (("words", "job-3"), ("phrases", "job-39")):
        assert not charge("org:anchored", name, 1, reference=reference)
    assert not grant("org:expiring", "phrases", 1, reference="trial")
    command("prune")
    assert subscriptions.figures() == saved
    charge("org:anchored", "words", 10)
    writer.stop()
    assert [(each.used, each.overage) for each in usage("org:anchored") if each.name == "phrases"] == [
        (106, 6)
    ]


@since_billing
def test_credits_carry_on_into_later_months(upgraded):
    testing.clock.advance(70 * 86_400)
    for _ in range(2):
        charge("org:credits", "units", 55)
        charge("org:pruned", "wallet", 10)
        writer.stop()
    credits = {(who, item.name): item.credits for who in billing.CUSTOMERS for item in usage(who)}
    assert (credits["org:credits", "units"], credits["org:pruned", "wallet"]) == (120 - 10, 25 - 20)


@since_billing
def test_the_journal_of_a_killed_worker_is_added_once(upgraded, folder, redis):
    before = {(row.subject, row.name, row.day): row for row in history()}
    key = f"{stores.get_store().prefix}{{journal}}"
    redis.client.hset(f"{key}old-1", mapping=dict(json.loads((folder / "journal.json").read_text())["lines"]))
    redis.client.zadd(key, {"old-1": clock.now()})
    expected = {"org:overage": (13, 13, 0), "org:pruned": (3, 0, 3), "org:upgraded": (4, 0, 0)}
    if folder.name == "v3":
        expected |= {"org:seats": (21, 21, 0), "org:capped": (6, 0, 0)}
    for _ in range(2):
        gained = {
            row.subject: (row.used, row.overage, row.credits)
            for row in history(start=scenario.END.date())
            if (row.subject, row.name, row.day) not in before
        }
        assert gained == expected
        testing.clock.advance(11)
        command("prune")
    assert not stores.get_store().open_journals()
    assert next(item.credits for item in usage("org:pruned") if item.name == "wallet") == 25 - 3


def test_what_old_workers_wrote_after_the_move_is_taken_in(db):
    rows = migrate_to(LAST_MIGRATION["v3"]).get_model(APP, "QuotaUsage")._meta.db_table
    names = ["key", "day", "subject", "name", "used", "part", "total", "mark", "stamp"]
    with connection.cursor() as cursor:
        cursor.executemany(
            f"INSERT INTO {rows} ({', '.join(map(connection.ops.quote_name, names))}) "
            "VALUES (%s, '2027-03-09', 'org:1', 'monthly', %s, %s, 0, 0, 0)",
            [("{tag}counter", 10, ""), ("{tag}countero", 4, "overage"), ("{tag}shadow", 14, "shadow")],
        )
    migrate_to()
    assert [(row.name, row.used, row.overage) for row in history("org:1")] == [("monthly", 14, 4)]


def test_migrate_takes_an_old_database_through_each_step(db):
    migrate_to(LAST_MIGRATION["v3"])
    MigrationRecorder(connection).migration_qs.filter(app=APP, name__contains="squashed").delete()
    call_command("migrate", stdout=(out := StringIO()))
    assert re.findall(rf"Applying {APP}.(\d+)", out.getvalue())[:3] == ["0015", "0016", "0017"]


def test_no_migration_imports_the_package():
    for file in Path(migrations.__file__).parent.glob("*.py"):
        assert not re.search(rf"^(from|import) ({APP}|\.\.)", file.read_text(), re.MULTILINE), file


@pytest.mark.skipif(
    connection.vendor != "sqlite", reason="It is the one that copies a table for most changes."
)
def test_upgrading_copies_no_table_that_grows_with_traffic(db):
    call_command("sqlmigrate", APP, "0012", stdout=(out := StringIO()))
    copied = set(re.findall(rf'CREATE TABLE "new__{APP}_(\w+)"', out.getvalue()))
    assert "limit" in copied
    assert not copied & {"violation", "tally", "quotausage", "quotatotal", "limittraffic", "knownsubject"}
