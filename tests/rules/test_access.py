from datetime import timedelta

import pytest

from django_ratelimit_plans.models import AccessRule
from tests.shortcuts import endpoint, limit, logged_in, passed

pytestmark = pytest.mark.usefixtures("store", "clock")


def test_allow_lifts_block_beats_it_and_both_expire(sam, clock, path):
    limit("0/m")
    client = logged_in(sam)
    AccessRule.objects.create(
        action="allow", subject=f"user:{sam.pk}", expires_at=clock.now() + timedelta(seconds=9)
    )
    assert client.get(path).status_code == 200
    AccessRule.objects.create(
        action="block", network="127.0.0.0/8", expires_at=clock.now() + timedelta(seconds=5)
    )
    assert (client.get(path).status_code, client.get(path).json()["error"]) == (403, "blocked")
    clock.advance(5)
    assert client.get(path).status_code == 200
    clock.advance(4)
    assert client.get(path).status_code == 429


def test_an_exempt_endpoint_lifts_stored_limits(client, path):
    limit("0/m")
    assert passed(client, path, 2) == 0
    endpoint("health", path, exempt=True)
    assert passed(client, path, 2) == 2


def test_nothing_lifts_a_limit_in_code(client):
    endpoint("all", "/*", exempt=True)
    AccessRule.objects.create(action="allow", network="127.0.0.1")
    assert passed(client, "/in-code/", 5) == 2


def test_staff_can_always_reach_the_admin(client, admin_client):
    limit("0/m", on=endpoint("all", "/*"))
    AccessRule.objects.create(action="block", network="0.0.0.0/0")
    assert [client.get("/admin/login/").status_code, admin_client.get("/admin/").status_code] == [200, 200]
    assert [client.get("/admin/").status_code, admin_client.get("/free/").status_code] == [302, 403]
