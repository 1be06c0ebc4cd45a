"""charge() in a task, which has no request to show the customer's plan, and with a reference."""

from contextlib import suppress
from datetime import UTC, datetime

import pytest
from django.db import transaction
from django.http import HttpResponse
from django.test import Client

from django_ratelimit_plans import (
    Subject,
    charge,
    grant,
    history,
    ratelimit,
    reserve,
    testing,
)
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.models import KnownSubject
from tests.admin.helpers import words
from tests.servers import in_parallel
from tests.shortcuts import ADMIN, edit, limit, send

from .helpers import ME, quota, standing, total

pytestmark = pytest.mark.usefixtures("store", "clock")


@pytest.fixture
def clock():
    with testing.clock(datetime(2027, 3, 15, 12, tzinfo=UTC)) as frozen:
        yield frozen


def test_a_task_bills_no_overage_on_a_guessed_plan(configure):
    configure(SUBJECT=lambda request: Subject(request.headers["X-Org"], "pro"))
    limit("10/month", "tokens", of="free", mode="soft")
    limit("1000/month", "tokens", of="pro", mode="soft")
    with pytest.raises(ValueError, match="No request has shown the plan of org:1"):
        charge("org:1", "tokens", 50)
    charge(Subject("org:1", "pro"), "tokens", 50)
    writer.stop()
    charge("org:1", "tokens", 50)
    assert standing("org:1") == (100, 900, 0, 0)


def test_a_task_bills_no_key_or_user_that_may_be_an_organisations(configure, sam):
    configure(SUBJECT=lambda request: Subject(request.headers["X-Org"]))
    limit("10/month", "tokens")
    with pytest.raises(ValueError, match="whose allowance key:ab12 spends"):
        charge("key:ab12", "tokens", 5)
    assert charge(Subject("key:ab12", "free"), "tokens", 5)
    KnownSubject.objects.create(subject="user:999", counted_as="org:1", seen_at=1)
    with pytest.raises(ValueError, match=f"whose allowance user:{sam.pk} spends"):
        charge(sam, "tokens", 5)
    assert [(row.subject, row.used) for row in history()] == [("key:ab12", 5)]


@pytest.mark.parametrize("on_free", [None, "10/month", "unlimited"])
@pytest.mark.parametrize("mode", ["soft", "enforce"])
def test_a_task_gives_nothing_away_on_a_guessed_plan(configure, on_free, mode):
    configure(SUBJECT=lambda request: Subject(request.headers["X-Org"], "pro"))
    limit("5/month", "tokens", of="pro", mode=mode)
    if on_free:
        limit(on_free, "tokens", of="free", algorithm="quota")
    if mode == "enforce":
        grant("org:1", "tokens", 100)
    assert charge("org:1", "tokens", 0)  # the resolver has named no plan yet
    Client().get("/api/plain/", headers={"X-Org": "org:2"})
    writer.stop()
    with pytest.raises(ValueError, match="No request has shown the plan of org:1"):
        charge("org:1", "tokens", 8)
    with pytest.raises(ValueError, match="No request has shown the plan of org:1"):
        reserve("org:1", "tokens", 8).__enter__()
    assert not any(day.used for day in history("org:1", "tokens"))


def test_a_customer_who_only_runs_tasks_is_listed(admin_client):
    limit("10/month", "tokens")
    charge("org:1", "tokens", 5)
    writer.stop()
    assert "org:1" in words(admin_client.get(f"{ADMIN}/customer/"))


def test_a_reference_is_charged_once_for_each_customer_and_limit(store):
    row = limit("100/month", "words")
    assert in_parallel(lambda _: charge(ME, "words", 7, reference="job-1"), 6).count(True) == 1
    writer.stop()
    edit(row, name="tokens")
    answers = [charge(who, "tokens", 7, reference=job) for who in (ME, "org:2") for job in ("job-1", "JOB-1")]
    assert answers == [False, True, True, True]
    assert (total("used"), quota().used) == (14, 14)


def test_a_task_that_rolls_back_is_billed_by_its_retry(store):
    limit("100/month", "tokens")
    for fails in (True, False, False):
        with suppress(ZeroDivisionError), transaction.atomic():
            charge(ME, "tokens", 7, reference="job-1")
            1 / (not fails)
    assert (total("used"), quota().used) == (7, 7)


def test_a_request_that_fails_and_is_retried_with_its_reference_is_billed_once(store):
    limit("100/month", "tokens", counts="charges", refund_on="5xx")

    @ratelimit
    def view(request):
        charge(request, "tokens", 7, reference="job-1")
        return HttpResponse(status=int(request.GET["status"]))

    for status in (500, 200):
        send(view, path=f"/api/plain/?status={status}")
    assert total("used", "127.0.0.1") == 7
