"""What must hold on every database, though each has ways of its own."""

from datetime import UTC, datetime

import pytest
from django.apps import apps
from django.db import OperationalError, connection, transaction

from django_ratelimit_plans import (
    Subject,
    block,
    charge,
    grant,
    history,
    set_override,
    set_plan,
    unblock,
    usage,
)
from django_ratelimit_plans.core.subjects import MAX_ID_LENGTH
from django_ratelimit_plans.db import background
from django_ratelimit_plans.db.background import BackgroundWrites
from django_ratelimit_plans.db.queries import in_own_thread
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.models import (
    AccessRule,
    Assignment,
    KnownSubject,
    Limit,
    Override,
    Tally,
    UsageAccount,
    UsageLine,
    Violation,
)
from django_ratelimit_plans.rules.cache import rule_cache
from tests.shortcuts import ADMIN, command, edit, limit, passed, statuses

pytestmark = pytest.mark.usefixtures("db", "clock")
ALIKE = ["org:Acme", "org:acme", "org:acmé"]


def test_ids_that_differ_in_case_or_accent_are_different_customers(admin_client):
    limit("10/month", "tokens", counts="charges", of="free")
    limit("99/month", "tokens", counts="charges", of="pro")
    set_plan(ALIKE[0], "pro")
    set_override(ALIKE[1], "tokens", "50/month")
    grant(ALIKE[2], "tokens", 7)
    for number, each in enumerate(ALIKE, 1):
        charge(Subject(each), "tokens", number)
    writer.stop()
    assert [(each.limit, each.used, each.credits) for who in ALIKE for each in usage(who)] == [
        (99, 1, 0),
        (50, 2, 0),
        (10, 3, 7),
    ]
    assert {row.subject: row.used for row in history()} == dict(zip(ALIKE, (1, 2, 3), strict=True))
    assert KnownSubject.objects.count() == 3


@pytest.mark.skipif(connection.vendor != "mysql", reason="The others compare text exactly by default.")
def test_every_column_of_ids_is_compared_exactly():
    for model in apps.get_app_config("django_ratelimit_plans").get_models():
        ids = {each.column for each in model._meta.fields if each.max_length == MAX_ID_LENGTH}
        with connection.cursor() as cursor:
            columns = connection.introspection.get_table_description(cursor, model._meta.db_table)
        loose = {each.name for each in columns if each.name in ids and "_bin" not in (each.collation or "")}
        assert loose <= {"label", "member_label"}, model


def test_a_limit_that_has_refused_can_be_renamed(client):
    row = limit("1/m")
    passed(client, "/api/plain/", 2)
    edit(row, name="calls")
    assert set(Tally.objects.filter(kind="limit").values_list("value", flat=True)) == {"calls"}
    assert Violation.objects.get().limit_name == "calls"


def block_until_unreadable_date(address, kind="impossible"):
    block(address, expires_at=datetime(2999, 1, 1, tzinfo=UTC))
    return spoil_latest_expiry(AccessRule, kind)


def spoil_latest_expiry(model, kind="impossible"):
    days = {
        "impossible": "10000-01-01" if connection.vendor == "postgresql" else "2999-13-45",
        "impossible and past": "4000-01-01 BC" if connection.vendor == "postgresql" else "0000-00-00",
        "last": "9999-12-31",  # which is in the year 10000 east of UTC
    }
    if connection.vendor == "mysql" and kind != "last":
        pytest.skip("It stores no such date.")
    pk = model.objects.latest("pk").pk
    with connection.cursor() as cursor:
        table = model._meta.db_table
        cursor.execute(f"UPDATE {table} SET expires_at = '{days[kind]} 23:59:59' WHERE id = {pk}")
    return pk


@pytest.mark.parametrize("fault", ["a date", "a rate"])
def test_one_row_that_cannot_be_read_stops_no_other_and_is_shown(client, admin_client, caplog, fault):
    limit("1/m")
    block("192.0.2.1")
    if fault == "a rate":
        Limit.objects.filter(pk=limit("5/m", "spoilt").pk).update(rate="lots")
    else:
        block_until_unreadable_date("192.0.2.2")
    rule_cache.forget()
    assert statuses(client, "/api/plain/", 2) == [200, 429]
    assert statuses(client, "/free/", 1, REMOTE_ADDR="192.0.2.1") == [403]
    assert "is not valid" in caplog.text
    assert "This rule cannot be read" in admin_client.get(f"{ADMIN}/overview/").text
    assert unblock("192.0.2.0/28") == (2 if fault == "a date" else 1)


@pytest.mark.parametrize("remedy", ["edit", "delete", "delete selected", "block again"])
@pytest.mark.parametrize("kind", ["impossible", "last"])
def test_a_rule_whose_expiry_cannot_be_read_is_listed_and_can_be_mended(
    client, admin_client, settings, kind, remedy
):
    settings.TIME_ZONE = "Asia/Seoul"
    later = datetime(2888, 1, 1, 12, tzinfo=UTC)
    block("192.0.2.1", expires_at=later)
    pk, rules = block_until_unreadable_date("192.0.2.2", kind), f"{ADMIN}/accessrule/"
    listing = admin_client.get(rules).text
    assert (listing.count("(cannot be read)"), listing.count(", 2888, ")) == (1, 1)
    assert "Its expiry cannot be read" in admin_client.get(f"{rules}{pk}/change/").text
    assert not admin_client.get(f"{ADMIN}/customer/?q=192.0.2.2", follow=True).context["has_own_block"]

    if remedy == "edit":
        admin_client.post(f"{rules}{pk}/change/", {"action": "block", "subject": "ip:192.0.2.2"})
        assert "Changed Expires at" in admin_client.get(f"{rules}{pk}/history/").text
    elif remedy == "delete":
        admin_client.post(f"{rules}{pk}/delete/", {"post": "yes"})
    elif remedy == "delete selected":
        admin_client.post(rules, {"action": "delete_selected", "_selected_action": pk, "post": "yes"})
    else:
        block("192.0.2.2", expires_at=later)
    assert ("(cannot be read)" in admin_client.get(rules).text) == (remedy == "block again")
    assert statuses(client, "/free/", 1, REMOTE_ADDR="192.0.2.2") == [200 if "delete" in remedy else 403]


@pytest.mark.parametrize("model", [Assignment, Override])
def test_one_customers_unreadable_row_stops_neither_their_others_nor_the_ledger(client, caplog, model):
    limit("1/month")
    limit("3/month", of="pro")
    limit("9/month", of="enterprise")
    set_plan("192.0.2.2", "pro")
    end = datetime(2999, 1, 1, tzinfo=UTC)
    if model is Override:
        set_override("192.0.2.2", "requests", "9/month", expires_at=end)
    else:
        set_plan("192.0.2.2", "enterprise", expires_at=end)
    pk = spoil_latest_expiry(model)
    rule_cache.forget()
    assert statuses(client, "/api/plain/", 4, REMOTE_ADDR="192.0.2.2") == [200, 200, 200, 429]
    assert statuses(client, "/api/plain/", 2, REMOTE_ADDR="192.0.2.3") == [200, 429]
    writer.stop()
    assert sum(line.used for line in UsageLine.objects.all()) == 4
    assert f"Ignoring the {model._meta.model_name} {pk} of 'ip:192.0.2.2'" in caplog.text


def test_prune_removes_a_rule_whose_expiry_is_past_and_cannot_be_read():
    block_until_unreadable_date("192.0.2.2", "impossible and past")
    command("prune")
    assert not AccessRule.objects.exists()


def test_a_network_that_cannot_be_read_breaks_nothing_for_other_addresses():
    AccessRule.objects.bulk_create([AccessRule(action="block", network="2001:db8:5:*")])
    block("2001:db8::1")
    assert unblock("2001:db8::1") == 1


@pytest.mark.skipif(connection.vendor != "mysql", reason="Only there do timeouts outlast a transaction.")
def test_our_timeouts_do_not_stay_on_the_callers_connection():
    def timeouts():
        with connection.cursor() as cursor:
            cursor.execute("SELECT @@innodb_lock_wait_timeout, @@wait_timeout")
            return cursor.fetchone()

    before = timeouts()
    with BackgroundWrites().watching():
        assert timeouts() == (5, 5)
    assert timeouts() == before != (5, 5)


@pytest.mark.skipif(connection.vendor == "sqlite", reason="It has no locks on rows.")
def test_a_write_outside_a_transaction_waits_only_so_long_for_a_lock(monkeypatch):
    def write():
        with BackgroundWrites().watching():
            Limit.objects.update(message="Slow down")

    monkeypatch.setattr(background, "SERVER_TIMEOUT", 1)
    limit("1/m")
    with transaction.atomic():
        list(Limit.objects.select_for_update())
        with pytest.raises(OperationalError, match=r"(?i)lock.* timeout"):
            in_own_thread(write)


@pytest.mark.skipif(connection.vendor == "sqlite", reason="It has no locks on rows.")
def test_so_does_the_last_write_of_a_process(monkeypatch, caplog):
    monkeypatch.setattr(background, "SERVER_TIMEOUT", 1)
    limit("10/month", "tokens")
    for _ in range(2):  # the first is written at once
        charge("org:1", "tokens", 1)
    with transaction.atomic():
        assert list(UsageAccount.objects.select_for_update())
        in_own_thread(writer.stop)
    assert "Stopping without having written" in caplog.text


@pytest.mark.skipif(connection.vendor != "sqlite", reason="Only there can our write fail a view.")
def test_one_long_transaction_is_waited_out_but_not_one_after_another(monkeypatch):
    monkeypatch.setattr(background, "PATIENCE", 0)
    writes = in_own_thread(BackgroundWrites)
    with transaction.atomic():
        assert [writes.may_begin() for _ in range(3)] == [False] * 3
        with monkeypatch.context() as patch:
            patch.setattr(background, "LONG_PATIENCE", 0)
            assert writes.may_begin()
    with transaction.atomic():
        assert writes.may_begin()


def test_a_write_outside_a_transaction_may_return_rows():
    with BackgroundWrites().watching():
        assert KnownSubject.objects.create(subject="org:1").pk
    assert in_own_thread(KnownSubject.objects.count) == 1
