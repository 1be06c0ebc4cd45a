"""A shadow report lists exactly whom enforcing the limit would refuse."""

import pytest
from django.contrib.auth.models import User
from django.test import Client

from django_ratelimit_plans import set_override, set_plan, testing
from tests.shortcuts import ADMIN, edit, limit, passed, plan, with_token

pytestmark = pytest.mark.usefixtures("db", "clock")


def reported(admin_client, rule):
    return {
        row["subject"] for _, row in admin_client.get(f"{ADMIN}/limit/{rule.pk}/shadow/").context["refused"]
    }


@pytest.mark.parametrize("shadow_of", [None, "anonymous", "free", "pro"])
@pytest.mark.parametrize("enforced_of", [(), (None,), ("free",), ("anonymous", "pro")])
def test_it_agrees_with_enforcing_it(admin_client, shadow_of, enforced_of):
    for slug in ("anonymous", "free", "pro"):
        plan(slug)
    for slug in enforced_of:
        limit("9/m", of=slug)
    shadow = limit("2/m", of=shadow_of, mode="shadow")
    users = {name: User.objects.create(username=name) for name in ("free", "pro", "overridden")}
    set_plan(users["pro"], "pro")
    set_override(users["overridden"], "requests", "8/m")
    callers = {f"user:{user.pk}": with_token(user) for user in users.values()} | {"ip:127.0.0.1": Client()}

    def refused():
        return {who for who, client in callers.items() if passed(client, "/api/drf/", 3) < 3}

    assert not refused()
    predicted = reported(admin_client, shadow)
    admin_client.post(f"{ADMIN}/limit/{shadow.pk}/enforce/")
    testing.reset()
    assert refused() == predicted


def test_a_new_rate_or_a_new_row_starts_a_new_report(admin_client, client):
    shadow = limit("1/m", mode="shadow")
    passed(client, "/api/plain/", 2)
    assert reported(admin_client, shadow) == {"ip:127.0.0.1"}
    edit(shadow, rate="3/m")
    assert not reported(admin_client, shadow)
    passed(client, "/api/plain/", 3)
    assert reported(admin_client, shadow) == {"ip:127.0.0.1"}
    shadow.delete()
    assert not reported(admin_client, limit("3/m", mode="shadow"))


def test_a_shadow_quota_knows_what_was_used_before_it(admin_client, client):
    limit("100/month")
    passed(client, "/api/plain/", 5)
    shadow = limit("5/month", mode="shadow")
    passed(client, "/api/plain/", 1)
    assert reported(admin_client, shadow) == {"ip:127.0.0.1"}
