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
from django.db.migrations.executor import MigrationExecutor

from django_ratelimit_plans import charge, history, stores, testing, usage
from django_ratelimit_plans.core import clock
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.models import Plan, UsageLine
from tests.shortcuts import command, limit

from . import billing, scenario

APP = "django_ratelimit_plans"
LAST_MIGRATION = {"v1": "0002_login_rules", "v2": "0011_first_traffic"}


@pytest.fixture(params=LAST_MIGRATION)
def folder(request):
    return Path(__file__).parent / request.param


def saved_rows(folder):
    return json.loads((folder / "rows.json").read_text())


@pytest.fixture
def upgraded(folder, db, redis, settings, configure):
    """The saved rows, put in the tables of their day and then migrated."""
    release = (APP, LAST_MIGRATION[folder.name])
    executor = MigrationExecutor(connection)
    executor.migrate([release])
    old_apps = executor.loader.project_state(release).apps
    old_apps.get_model(APP, "LoginRule").objects.all().delete()
    for row in sorted(saved_rows(folder), key=lambda row: row["model"].endswith((".limit", ".assignment"))):
        model = old_apps.get_model(row["model"])
        fields = {model._meta.get_field(name): value for name, value in row["fields"].items()}
        model.objects.create(pk=row["pk"], **{f.attname: v for f, v in fields.items() if not f.generated})
    with connection.cursor() as cursor:
        for sql in connection.ops.sequence_reset_sql(no_style(), old_apps.get_app_config(APP).get_models()):
            cursor.execute(sql)
    executor = MigrationExecutor(connection)
    executor.migrate(executor.loader.graph.leaf_nodes(APP))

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
        row = apps.get_model(saved["model"]).objects.get(pk=saved["pk"])
        if saved["model"] == f"{APP}.limittraffic":  # a plan now goes by its pk, and the form is another hash
            slug = saved["fields"]["plan"]
            saved["fields"] |= {"plan": slug and str(Plan.objects.get(slug=slug).pk), "form": row.form}
        (now,) = json.loads(serializers.serialize("json", [row]))
        assert {name: now["fields"][name] for name in saved["fields"]} == saved["fields"]
    for line in UsageLine.objects.select_related("account"):
        days[line.account.tag, str(line.day)] -= line.used
    assert set(days.values()) == {0}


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


since_billing = pytest.mark.parametrize("folder", ["v2"], indirect=True)


@since_billing
@pytest.mark.parametrize("redis_is_kept", [True, False])
def test_every_day_and_every_balance_reads_the_same(upgraded, folder, redis, redis_is_kept):
    if redis_is_kept:
        restore_redis(folder, redis)
    saved = json.loads((folder / "figures.json").read_text())
    assert billing.figures() == saved
    command("prune")
    assert billing.figures() == saved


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
    for _ in range(2):
        gained = {
            row.subject: (row.used, row.overage, row.credits)
            for row in history(start=scenario.END.date())
            if (row.subject, row.name, row.day) not in before
        }
        assert gained == {"org:overage": (13, 13, 0), "org:pruned": (3, 0, 3), "org:upgraded": (4, 0, 0)}
        testing.clock.advance(11)
        command("prune")
    assert not stores.get_store().open_journals()
    assert next(item.credits for item in usage("org:pruned") if item.name == "wallet") == 25 - 3


def test_a_worker_of_version_0_2_0_can_read_a_new_row_of_traffic(db, client):
    limit("9/m")
    client.get("/api/plain/")
    writer.write_here()
    old_apps = MigrationExecutor(connection).loader.project_state((APP, LAST_MIGRATION["v2"])).apps
    row = old_apps.get_model(APP, "LimitTraffic").objects.get()
    assert row.peaks == row.refunds == row.refused_costs == []


@pytest.mark.skipif(
    connection.vendor != "sqlite", reason="It is the one that copies a table for most changes."
)
def test_upgrading_copies_no_table_that_grows_with_traffic(db):
    call_command("sqlmigrate", APP, "0012", stdout=(out := StringIO()))
    copied = set(re.findall(rf'CREATE TABLE "new__{APP}_(\w+)"', out.getvalue()))
    assert "limit" in copied
    assert not copied & {"violation", "tally", "quotausage", "quotatotal", "limittraffic", "knownsubject"}
