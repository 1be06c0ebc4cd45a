from io import StringIO

import pytest
from django.core.management import call_command
from django.db import connection
from django.db.models import Sum
from django.test import Client

from django_ratelimit_plans import set_plan
from django_ratelimit_plans.models import Limit, LoginRule, Tally, Violation
from django_ratelimit_plans.violations import log

from .rules import endpoint, limit, passed, statuses, with_token

pytestmark = pytest.mark.usefixtures("db", "clock")


def test_one_row_per_limit_key_and_minute(sam, clock):
    limit("1/d", of="free")
    statuses(with_token(sam), "/api/drf/?secret=1", 4)
    row = Violation.objects.get()
    assert (row.limit_name, row.endpoint, row.subject, row.label, row.plan) == (
        "requests",
        "default",
        f"user:{sam.pk}",
        "sam",
        "free",
    )
    assert (row.address, row.method, row.route, row.count, row.state) == (
        "127.0.0.1",
        "GET",
        "/api/drf/",
        3,
        "new",
    )
    clock.advance(60)
    with_token(sam).get("/api/drf/")
    assert list(Violation.objects.order_by("pk").values_list("count", flat=True)) == [3, 1]


@pytest.mark.parametrize(
    ("path", "route"),
    [
        ("/api/items/reset-token/", "/api/items/<pk>/"),
        ("/api/no/reset-token", "/api"),
        ("/%00" + "x" * 3000, "/\ufffd" + "x" * 198),
    ],
    ids=["resolved", "unresolved", "hostile"],
)
def test_the_route_stands_in_for_the_path(client, path, route):
    limit("0/m", on=endpoint("all", "/*"))
    assert client.get(path).status_code == 429
    assert Violation.objects.get().route == route


@pytest.mark.parametrize("name", ["a\x00b", "x" * 3000], ids=["NUL", "long"])
def test_a_hostile_subject_is_counted_refused_and_logged(client, configure, name):
    configure(SUBJECT="tests.project.hooks.named_in_header")
    limit("1/m")
    assert statuses(client, "/api/plain/", 2, headers={"X-Subject": name}) == [200, 429]
    assert Violation.objects.get().count == 1


def test_a_drf_refusal_survives_atomic_requests(client, monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    limit("0/m")
    assert client.get("/api/drf/").status_code == 429
    assert Violation.objects.count() == 1


def test_a_failed_write_fails_no_request_and_is_made_later(client, clock, monkeypatch, caplog):
    limit("0/m")
    with monkeypatch.context() as patch:
        patch.setattr(
            log, "add_to_tallies", lambda rows: connection.cursor().execute("SELECT * FROM missing")
        )
        assert statuses(client, "/api/plain/", 2) == [429, 429]
    assert caplog.text.count("Cannot write") == 1
    clock.advance(2)
    client.get("/free/")
    assert Violation.objects.get().count == 2


def test_a_router_may_keep_the_app_elsewhere(other_db, sam, settings):
    settings.DATABASE_ROUTERS = ["tests.project.hooks.ToOther"]
    limit("1/m", of="pro")
    set_plan(sam, "pro")
    assert passed(with_token(sam), "/api/drf/", 2) == 1
    assert [model.objects.using("other").count() for model in (Limit, Violation, LoginRule)] == [1, 1, 3]
    assert not Violation.objects.using("default").exists()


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
