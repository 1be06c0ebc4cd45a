"""`dumpdata`, `loaddata` and `flush`."""

import json
import re
import shutil
from datetime import timedelta
from io import StringIO

import pytest
from django.apps import apps
from django.contrib.auth.models import User
from django.core import serializers
from django.core.management import call_command
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from django_ratelimit_plans import (
    charge,
    grant,
    history,
    set_overage_cap,
    set_override,
    set_plan,
    set_subscription,
    statements,
    testing,
    usage,
)
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.models import (
    Ban,
    BanRule,
    Counter,
    Limit,
    LoginRule,
    Revision,
    UsageCorrection,
    Violation,
)
from django_ratelimit_plans.rules.cache import rule_cache
from tests.migrating import APP, migrate_to
from tests.servers import PostgreSQL
from tests.shortcuts import ADMIN, command, edit, fail, last_revision, limit, logged_in, passed, statuses
from tests.sites import Site

pytestmark = pytest.mark.usefixtures("db", "clock")
DEFAULTS = {"username+ip": "5/m", "ip": "20/m", "username": "50/h"}


def flush():
    writer.stop()
    call_command("flush", interactive=False)
    testing.reset()


def dump(folder, *arguments, form="json"):
    writer.stop()
    call_command(
        "dumpdata", *arguments, format=form, output=str(file := folder / f"dump.{form}"), verbosity=0
    )
    return str(file)


def load(file):
    call_command("loaddata", file, stdout=StringIO())


def our_rows():
    models = [model for model in apps.get_app_config(APP).get_models() if not model._meta.proxy]
    models.remove(Counter)  # the database store announces changes there
    return {model: serializers.serialize("json", model.objects.order_by("pk")) for model in models}


def login_rules_in_force():
    rows = rule_cache.rulebook().login_rows
    return {row.per: row.rate for row in rows if row.action == "lock" and row.mode != "shadow"}


def is_locked_at_the_sixth():
    codes = fail(6)
    assert 429 not in codes[:5]
    return codes[5] == 429


@pytest.fixture
def used_site(sam, client, clock):
    edit(limit("10/month", name="words", mode="soft", of="pro"), name="tokens", update_same_name=True)
    limit("1/m", name="trial", mode="shadow")
    LoginRule.objects.get(per="ip").delete()
    LoginRule.objects.get(per="username").delete()
    LoginRule.objects.create(per="username", rate="7/h")
    set_subscription(sam, "pro", anchor=timezone.now() - timedelta(days=3650))
    set_override(sam, "trial", "2/m", reason="They asked")
    set_overage_cap(sam, "tokens", 100)
    grant(sam, "tokens", 5, reference="pack")
    charge(sam, "tokens", 40)
    writer.stop()
    clock.advance(timedelta(days=32))
    assert [each.overage for each in statements()] == [25]
    charge(sam, "tokens", 3)
    passed(client, "/api/plain/", 3)
    BanRule.objects.create(name="scans", on="404", rate="2/m")
    statuses(client, "/nowhere/", 3, REMOTE_ADDR="203.0.113.9")
    User.objects.create_superuser("admin")
    edit(Limit.objects.get(name="tokens"), rate="20/month")


def readings(client):
    shadow = Limit.objects.get(mode="shadow")
    report = logged_in(User.objects.get(username="admin")).get(f"{ADMIN}/limit/{shadow.pk}/shadow/")
    sam = User.objects.get(username="sam")
    return {
        "rules": command("export"),
        "login rules": login_rules_in_force(),
        "revisions": command("revisions"),
        "undo": command("undo", last_revision(), "--dry-run"),
        "usage": [each for each in usage(sam) if each.name == "tokens"],
        "history": list(history()),
        "statements": list(statements()),
        "shadow report": [(row["subject"], row["total"]) for _, row in report.context["refused"]],
        "banned": client.get("/free/", REMOTE_ADDR="203.0.113.9").status_code != 200,
    }


@pytest.mark.parametrize(
    ("form", "options"),
    [
        ("json", []),
        (
            "xml",
            [
                "--natural-foreign",
            ],
        ),
    ],
)
def test_a_site_reads_the_same_after_a_dump_and_a_load(store, used_site, client, tmp_path, form, options):
    before = readings(client)
    assert all(before.values())
    assert before["login rules"] == {"username+ip": "5/m", "username": "7/h"}
    file, rows = dump(tmp_path, APP, "auth.user", *options, form=form), our_rows()
    flush()
    load(file)
    assert our_rows() == rows
    assert readings(client) == before


@pytest.mark.slow
@pytest.mark.skipif(connection.vendor != "sqlite", reason="It starts the other database itself.")
def test_a_dump_loads_into_a_freshly_migrated_database_of_another_kind(used_site, running, tmp_path):
    file = dump(tmp_path, "--natural-foreign", "-e", "contenttypes", "-e", "auth.permission")
    site = Site(database=running(PostgreSQL()).settings)
    try:
        site.manage("migrate")
        assert site.manage("dumpdata", APP).strip() == "[]"
        site.manage("loaddata", shutil.copy(file, site.directory))
        ours = [row for row in json.loads(tmp_path.joinpath("dump.json").read_text()) if APP in row["model"]]
        assert json.loads(site.manage("dumpdata", APP, "-e", f"{APP}.counter")) == ours
    finally:
        site.__exit__()


def test_a_raw_save_writes_only_its_own_row(used_site, tmp_path, clock):
    UsageCorrection.objects.create(since=0, until=2**52, wrong=[], right=[])
    rows = json.loads(tmp_path.joinpath(dump(tmp_path, APP, "auth.user")).read_text())
    for row in rows:
        if "mode" in row["fields"]:
            row["fields"]["mode"] = "off"
    assert Ban.objects.filter(lifted_at=None).exists()
    for each in serializers.deserialize("python", rows):
        with CaptureQueriesContext(connection) as queries:
            each.object.save_base(raw=True) if isinstance(each.object, User) else each.save()
        writes = [query["sql"] for query in queries if re.match("INSERT|UPDATE|DELETE", query["sql"])]
        assert len(writes) == 1, writes
    assert not rule_cache.rulebook().login_rows


def test_a_fixture_of_the_limits_alone_keeps_a_new_name(used_site, tmp_path):
    file = dump(tmp_path, f"{APP}.plan", f"{APP}.endpoint", f"{APP}.limit")
    flush()
    load(file)
    set_plan("org:1", "pro")
    charge("org:1", "tokens", 3)
    writer.stop()
    assert [(day.name, day.used) for day in history()] == [("tokens", 3)]


def test_a_new_rule_does_not_take_the_place_of_one_that_was_deleted_before_the_dump(tmp_path):
    flush()
    limit("1/m", name="kept")
    limit("2/m", name="deleted").delete()
    deletion, file = last_revision(), dump(tmp_path, APP)
    flush()
    load(file)
    limit("3/m", name="new")
    command("undo", deletion)
    limit("4/m", name="newer")
    assert set(Limit.objects.values_list("name", flat=True)) == {"kept", "deleted", "new", "newer"}


def test_the_shadow_report_keeps_what_an_earlier_release_logged(client, admin_client):
    shadow = limit("1/m", mode="shadow")
    passed(client, "/api/plain/", 2)
    writer.stop()
    for shift, count in ((0, 1), (0.001, 0)):
        Violation.objects.update(shadow_id=f"{shadow.pk} {shadow.shadow_since.timestamp() + shift:.6f}")
        assert len(admin_client.get(f"{ADMIN}/limit/{shadow.pk}/shadow/").context["refused"]) == count


@pytest.mark.parametrize("then_init", [False, True])
def test_logins_are_protected_after_a_flush(then_init):
    flush()
    if then_init:
        command("init")
    assert is_locked_at_the_sixth()
    assert LoginRule.objects.count() == 3 * then_init


def test_the_default_login_rules_are_listed_and_exported():
    flush()
    assert command("export").count("[[login_rules]]") == 3
    assert not LoginRule.objects.exists()  # or a dump could not be loaded afterwards
    page = logged_in(User.objects.create_superuser("admin")).get(f"{ADMIN}/loginrule/")
    assert {row.per: row.rate for row in page.context["cl"].result_list} == DEFAULTS


@pytest.mark.parametrize(
    ("fields", "changed"),
    [({"action": "challenge"}, {}), ({"mode": "shadow"}, {}), ({}, {"ip": "9/m"})],
)
@pytest.mark.parametrize("raw", [False, True])
def test_adding_one_login_rule_keeps_the_other_defaults(fields, changed, raw):
    flush()
    rule = LoginRule(per="ip", rate="9/m", **fields)
    rule.save_base(raw=True) if raw else rule.save()
    assert login_rules_in_force() == DEFAULTS | changed
    assert Revision.objects.exists() != raw


def test_a_dump_that_leaves_out_the_login_rules_does_not_turn_them_off(tmp_path):
    edit(LoginRule.objects.get(per="ip"), rate="9/m")
    LoginRule.objects.create(per="username+ip", rate="3/m", mode="shadow").delete()
    LoginRule.objects.get(per="username").delete()
    command("undo", last_revision())
    file = dump(tmp_path, APP, "-e", f"{APP}.loginrule")
    flush()
    load(file)
    assert login_rules_in_force() == DEFAULTS
    command("init")
    assert login_rules_in_force() == DEFAULTS


def test_login_rules_that_somebody_has_deleted_stay_off(tmp_path):
    LoginRule.objects.all().delete()
    command("init")
    file = dump(tmp_path, APP)
    flush()
    load(file)
    assert not is_locked_at_the_sixth()
    assert "login_rules" not in command("export")


@pytest.mark.parametrize("sends_signal", [True, False])
def test_a_login_rule_that_somebody_has_put_in_shadow_stays_there(sends_signal):
    flush()
    command("init")
    rules = LoginRule.objects.filter(per="ip")
    edit(rules.get(), mode="shadow") if sends_signal else rules.update(mode="shadow")
    rule_cache.clear()
    assert "ip" not in login_rules_in_force()
    command("init")
    assert login_rules_in_force().keys() == DEFAULTS.keys() - {"ip"}


def test_a_worker_that_reads_the_rules_before_a_delete_is_recorded_reads_them_again():
    seen = []
    with transaction.atomic():
        LoginRule.objects.get(per="ip").delete()
        connection.run_on_commit.insert(-1, (set(), lambda: seen.extend(login_rules_in_force()), False))
    assert "ip" in seen
    assert "ip" not in login_rules_in_force()


@pytest.mark.slow
def test_login_rules_that_were_deleted_before_an_upgrade_stay_off():
    rules = migrate_to("0018_readable_times").get_model(APP, "LoginRule").objects
    rules.filter(per="username").delete()
    rules.filter(per="username+ip").update(mode="shadow")
    migrate_to()
    assert login_rules_in_force() == {"ip": "20/m"}
