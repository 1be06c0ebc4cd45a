"""A shadow report lists exactly whom enforcing the limit would refuse."""

import pytest
from django.contrib.auth.models import User
from django.test import Client

from django_ratelimit_plans import set_override, set_plan, testing
from django_ratelimit_plans.models import BanRule, LoginRule
from tests.shortcuts import ADMIN, edit, fail, limit, passed, plan, statuses, with_token

pytestmark = pytest.mark.usefixtures("db", "clock")


def reported(admin_client, rule):
    page = admin_client.get(f"{ADMIN}/{rule._meta.model_name}/{rule.pk}/shadow/")
    return {row["subject"] for _, row in page.context["refused"]}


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


def test_a_shadow_ban_lists_everyone_at_the_address_and_starts_again_after_an_edit(admin_client, sam, clock):
    rule = BanRule.objects.create(name="scanners", on="404", rate="2/m", mode="shadow")
    statuses(Client(), "/nowhere/", 2, REMOTE_ADDR="192.0.2.1")
    for address, expected in [("192.0.2.2", set()), ("192.0.2.1", {f"user:{sam.pk}"})]:
        assert with_token(sam).get("/api/drf/", REMOTE_ADDR=address).status_code == 200
        assert reported(admin_client, rule) == {"ip:192.0.2.1", *expected}
    edit(rule, rate="9/m")
    with_token(sam).get("/api/drf/", REMOTE_ADDR="192.0.2.1")
    assert not reported(admin_client, rule)


def test_enforcing_a_shadow_ban_rule_bans_nobody_for_the_past(admin_client):
    rule = BanRule.objects.create(name="scanners", on="404", rate="2/m", mode="shadow")
    statuses(Client(), "/nowhere/", 2, REMOTE_ADDR="192.0.2.1")
    admin_client.post(f"{ADMIN}/banrule/{rule.pk}/enforce/")
    assert statuses(Client(), "/nowhere/", 3, REMOTE_ADDR="192.0.2.1") == [404, 404, 403]


def test_a_shadow_login_rule_reports_only_as_it_now_is(admin_client, sam):
    rule = LoginRule.objects.create(per="username", rate="1/m", mode="shadow")
    fail(2)
    assert reported(admin_client, rule) == {f"user:{sam.pk}"}
    edit(rule, rate="3/m")
    fail(1)
    assert not reported(admin_client, rule)
    rule.delete()
    assert not reported(admin_client, LoginRule.objects.create(per="username", rate="1/m", mode="shadow"))
