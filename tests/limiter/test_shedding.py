"""A limit with the status 503 sheds load, which is held against nobody."""

import pytest
from django.core.exceptions import ValidationError
from django.test import Client

from django_ratelimit_plans import usage
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.insights.customers.lookup import find_one
from django_ratelimit_plans.insights.explain import explain
from django_ratelimit_plans.models import Ban, BanRule, Tally, Violation
from tests.admin.helpers import customer_url, words
from tests.shortcuts import ADMIN, limit, logged_in, statuses

pytestmark = pytest.mark.usefixtures("db", "clock")
API = "/api/plain/"


@pytest.fixture
def capacity():
    return limit("2/m", "capacity", per="global", status=503)


def test_a_shed_request_gets_a_503_that_says_when_to_retry(store, capacity, path, client):
    assert statuses(client, path, 2) == [200, 200]
    response = client.get(path)
    assert (response.status_code, response.json()["error"]) == (503, "overloaded")
    assert response.json()["message"].startswith("The service is busy. Retry in")
    assert int(response["Retry-After"]) == response.json()["retry_after"] > 0
    assert "RateLimit" not in response


def test_it_counts_against_no_customer(capacity, sam, admin_client):
    limit("10/month", of="free")
    assert statuses(logged_in(sam), API, 5).count(503) == 3
    writer.stop()
    assert usage(sam)[0].used == 2
    assert list(Violation.objects.values_list("limit_name", "plan", "subject", "address", "count")) == [
        ("capacity", "free", "", "", 3)
    ]
    assert not Tally.objects.filter(kind="subject").exists()
    assert "through no fault of theirs" in words(admin_client.get(customer_url(f"user:{sam.pk}")))
    assert explain("GET", API, find_one("sam")).answer.startswith("503 from “capacity”")
    for page in ("violation/", f"violation/{Violation.objects.get().pk}/change/", "overview/"):
        assert "capacity" in admin_client.get(f"{ADMIN}/{page}").text


def test_it_counts_towards_no_ban_though_a_views_own_503_does(client):
    BanRule.objects.create(name="errors", on="429, 5xx", rate="2/m")
    limit("0/m", "capacity", per="global", status=503)
    assert statuses(client, API, 5) == [503] * 5
    assert not Ban.objects.exists()
    statuses(client, "/free/?status=503", 2)
    assert Ban.objects.exists()


def test_a_caller_who_is_over_their_own_limit_is_told_that(client):
    limit("1/h", "capacity", per="global", status=503)
    limit("1/m")
    assert statuses(client, API, 2) == [200, 429]
    assert Client(REMOTE_ADDR="192.0.2.1").get(API).status_code == 503


def test_it_is_not_logged_as_an_error_which_would_email_the_admins(capacity, path, client, caplog):
    assert statuses(client, path, 3)[-1] == 503
    assert [record.levelname for record in caplog.records if record.name == "django.request"] == ["WARNING"]


def test_only_a_limit_that_refuses_can_shed():
    with pytest.raises(ValidationError, match="cannot say that the site is too busy"):
        limit("5/month", mode="soft", status=503)
    with pytest.raises(ValidationError, match="500"):
        limit("5/m", status=500)


def test_a_shared_limits_429_is_logged_under_whoever_met_it():
    limit("1/m", per="global")
    for address, count in (("192.0.2.1", 2), ("192.0.2.2", 3)):
        statuses(Client(REMOTE_ADDR=address), API, count)
    writer.stop()
    assert dict(Violation.objects.values_list("address", "count")) == {"192.0.2.1": 1, "192.0.2.2": 3}
