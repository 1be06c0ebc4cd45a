"""What must hold on every database, though each has ways of its own."""

import pytest
from django.apps import apps
from django.db import DatabaseError, OperationalError, connection, transaction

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
    Violation,
)
from django_ratelimit_plans.rules.cache import rule_cache
from tests.migrating import migrate_to
from tests.shortcuts import ADMIN, edit, limit, passed, statuses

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


def set_time(model, field, text):
    with connection.cursor() as cursor:
        cursor.execute(f"UPDATE {model._meta.db_table} SET {field} = '{text}'")


def unreadable_times():
    """The last day of the year 9999 is in the year 10000 east of UTC. MySQL itself refuses the others."""
    odd = {
        "postgresql": ["infinity", "10000-01-01", "4000-01-01 BC"],
        "sqlite": ["2999-13-45", "soon", "2099-02-30 00:00:00", "2099-01-01 24:00:00"],
    }
    return ["9999-12-31 23:59:59", *odd.get(connection.vendor, [])]


def test_one_rule_that_cannot_be_read_stops_no_other_and_is_shown(client, admin_client, caplog):
    limit("1/m")
    block("192.0.2.1")
    Limit.objects.filter(pk=limit("5/m", "spoilt").pk).update(rate="lots")
    rule_cache.clear()
    assert statuses(client, "/api/plain/", 2) == [200, 429]
    assert statuses(client, "/free/", 1, REMOTE_ADDR="192.0.2.1") == [403]
    assert "is not valid" in caplog.text
    assert "This rule cannot be read" in admin_client.get(f"{ADMIN}/overview/").text


@pytest.mark.parametrize(
    ("model", "field"),
    [
        (AccessRule, "expires_at"),
        (Override, "expires_at"),
        *((Assignment, field) for field in ("expires_at", "anchor", "ends_at", "trial_ends_at")),
    ],
)
def test_the_database_refuses_a_time_that_cannot_be_read(model, field):
    limit("1/month", of="pro")
    block("192.0.2.2")
    set_override("192.0.2.2", "requests", "9/month")
    set_plan("192.0.2.2", "pro")
    for text in unreadable_times():
        with pytest.raises(DatabaseError, match=f"ratelimit_{model._meta.model_name}_{field}"):
            set_time(model, field, text)
    set_time(model, field, "8999-12-31 23:59:59")
    assert getattr(model.objects.get(), field).year in (8999, 9000)


def test_migrating_mends_the_times_that_cannot_be_read(client):
    migrate_to("0017_names_to_keys")
    try:
        for number, text in enumerate(unreadable_times()):
            row = AccessRule.objects.create(action="block", network=f"192.0.2.{number}")
            with connection.cursor() as cursor:
                table = AccessRule._meta.db_table
                cursor.execute(f"UPDATE {table} SET expires_at = '{text}' WHERE id = {row.pk}")
    finally:
        migrate_to()
    years = {
        "postgresql": [9000, 9000, 9000, 1970],
        "sqlite": [9000, 1970, 1970, 1970, 1970],
        "mysql": [9000],
    }
    assert [row.expires_at.year for row in AccessRule.objects.order_by("pk")] == years[connection.vendor]
    rule_cache.clear()
    assert statuses(client, "/free/", 1, REMOTE_ADDR="192.0.2.0") == [403]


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
