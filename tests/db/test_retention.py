from io import StringIO

import pytest
from django.core.management import call_command
from django.db.models import Sum
from django.test import Client

from django_ratelimit_plans.models import Tally, Violation
from tests.shortcuts import limit

pytestmark = pytest.mark.usefixtures("db", "clock")


def test_prune_deletes_what_is_past_retention_in_batches(clock, monkeypatch):
    monkeypatch.setattr("django_ratelimit_plans.db.retention.BATCH_SIZE", 2)
    limit("0/m")
    for number in range(5):
        Client(REMOTE_ADDR=f"192.0.2.{number}").get("/api/plain/")
    clock.advance(31 * 86_400)
    Client().get("/api/plain/")
    call_command("ratelimit", "prune", stdout=(out := StringIO()))
    assert "Deleted 5 violations." in out.getvalue()
    assert Violation.objects.get().address == "127.0.0.1"
    assert Tally.objects.filter(kind="limit", span="day").aggregate(n=Sum("count"))["n"] == 1
