import gc
import sys

import pytest
from django.db.models import Sum

from django_ratelimit_plans import ratelimit
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.models import Violation
from tests.shortcuts import endpoint, limit, ok, statuses, with_token

pytestmark = pytest.mark.usefixtures("db", "clock")


@pytest.mark.slow
@pytest.mark.parametrize(("addresses", "rows"), [(1, 1), (100_000, 999)])
def test_100_000_refusals_make_few_rows_true_totals_and_no_growth(redis, rf, client, clock, addresses, rows):
    view, blocks = ratelimit("0/m", key="ip")(ok), []
    for number in range(100_000):
        host = number % addresses
        view(rf.get("/", REMOTE_ADDR=f"10.{host >> 16}.{host >> 8 & 255}.{host & 255}"))
        writer.write_due()
        if number in (30_000, 99_999):
            gc.collect()
            blocks.append(sys.getallocatedblocks())
    clock.advance(1)
    client.get("/free/")
    assert (Violation.objects.count(), Violation.objects.aggregate(n=Sum("count"))["n"]) == (rows, 100_000)
    assert blocks[1] - blocks[0] < 30_000  # a leak would hold at least one block a request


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
