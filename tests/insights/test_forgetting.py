from datetime import timedelta
from unittest.mock import patch

import pytest
from django.apps import apps
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import User

from django_ratelimit_plans import Subject, charge, forget, history, set_override, statements
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.models import QuotaNotice, Violation
from django_ratelimit_plans.quotas.batches import batches
from tests.admin.helpers import press
from tests.shortcuts import limit, logged_in, passed

pytestmark = pytest.mark.usefixtures("db", "clock")
ORG = "org:7"
IN_STORE = ("Counter", "IndexEntry", "JournalLine")


def resolver(request):
    return Subject(ORG, label="Acme Ltd") if getattr(request.user, "username", "") == "olivia" else None


def tables_with(text):
    models = [*apps.get_app_config("django_ratelimit_plans").get_models(), LogEntry]
    stored = [model for model in models if not model._meta.proxy and model.__name__ not in IN_STORE]
    return {model.__name__ for model in stored if text in str(list(model.objects.values()))}


@pytest.fixture
def olivia(configure, admin_client):
    configure(SUBJECT=f"{__name__}.resolver")
    limit("3/month")
    for name, address in (("bystander", "198.51.100.9"), ("olivia", "203.0.113.77")):
        user = User.objects.create_user(name)
        passed(logged_in(user, REMOTE_ADDR=address), "/api/plain/", 5)
    writer.stop()
    set_override(ORG, "requests", "2/month", reason="Acme Ltd asked for it")
    press(admin_client, ORG, "reset", name="requests")
    Violation.objects.filter(subject=ORG).update(note="olivia of Acme Ltd rang")
    return user


def test_an_organisation_loses_its_name_addresses_and_members_but_not_its_bill(olivia, clock):
    traces = ("Acme", "203.0.113.77", f"'user:{olivia.pk}'", f'"user:{olivia.pk}"')
    assert tables_with("Acme") >= {
        "KnownSubject",
        "Violation",
        "Tally",
        "QuotaNotice",
        "LogEntry",
        "Override",
    }
    assert all(map(tables_with, traces))
    passed(logged_in(olivia, REMOTE_ADDR="203.0.113.77"), "/api/plain/", 4)  # some of it is yet to be written
    forget(ORG)
    writer.stop()
    assert [tables_with(each) for each in traces] == [set()] * 4
    assert tables_with("bystander")
    assert tables_with("198.51.100.9")
    clock.advance(timedelta(days=32))
    assert [row.used for row in history(ORG)] == [each.used for each in statements(ORG)] == [5]


def test_a_notice_that_a_worker_has_yet_to_write_gets_no_name():
    limit("10/month")
    for amount in (1, 1):
        charge(Subject(ORG, "free", "Acme Ltd"), "requests", amount)
    with patch.object(batches, "hurry"):
        charge(Subject(ORG, "free", "Acme Ltd"), "requests", 7)
    forget(ORG)
    writer.stop()
    assert (QuotaNotice.objects.count(), tables_with("Acme")) == (1, set())


def test_deleting_a_user_does_the_same(olivia):
    for user in User.objects.filter(username__in=["olivia", "bystander"]):
        user.delete()
    writer.stop()
    assert [tables_with(each) for each in ("olivia", "bystander", "203.0.113.77", "198.51.100.9")] == [
        set()
    ] * 4
    assert tables_with("Acme")
