"""What a customer's page asks of the database."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_ratelimit_plans import (
    charge,
    grant,
    set_overage_cap,
    set_override,
    set_subscription,
    statements,
    testing,
)
from django_ratelimit_plans.db.writer import writer
from tests.quotas.helpers import at, go_to
from tests.shortcuts import limit, passed, plan, with_token

from .helpers import customer_url, words


@pytest.fixture
def customer(redis, sam):
    """A subscriber in their second month, who has something to show in each section of the page."""
    with testing.clock(at("2027-03-05 14:37")) as clock:
        plan("free")
        limit("2/m", of="team")
        limit("100/month", "tokens", of="team", mode="soft", counts="charges")
        set_subscription(sam, "team", anchor=clock.now(), ends_at=at("2027-06-05 14:37"))
        set_overage_cap(sam, "tokens", 2500)
        set_override(sam, "requests", "3/m")
        grant(sam, "tokens", 50)
        charge(sam, "tokens", 400)
        go_to(clock, "2027-04-07 09:00")
        next(statements()).mark_invoiced("in_123")
        grant(sam, "tokens", 20)
        charge(sam, "tokens", 30)
        assert passed(with_token(sam), "/api/drf/", 5) == 3
        writer.stop()  # it writes what is waiting
        yield f"user:{sam.pk}"


def test_a_customers_page_makes_a_fixed_number_of_queries(admin_client, customer):
    """On Redis, because the memory store has every page reload the rules."""
    admin_client.get(customer_url(customer))  # fills the caches of a worker that has just started
    with CaptureQueriesContext(connection) as queries:
        page = words(admin_client.get(customer_url(customer)))
    for text in ("Team (assigned)", "Refused now by “requests”", "Credits: 20 left", "GET /api/drf/"):
        assert text in page
    assert len(queries) == 43, "\n".join(query["sql"] for query in queries)
