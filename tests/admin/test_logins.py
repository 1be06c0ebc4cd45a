import html
import re

import pytest

from django_ratelimit_plans.login.locks import current_locks
from django_ratelimit_plans.models import LoginRule, Violation
from tests.shortcuts import ADMIN, attempt, fail

pytestmark = pytest.mark.usefixtures("store", "clock", "sam")


def unlock_the_pair(admin_client):
    lock = next(lock for lock, _ in current_locks() if lock.per == "username+ip" and lock.account)
    response = admin_client.post(f"{ADMIN}/lockout/unlock/", {"key": lock.key}, follow=True)
    return str(next(iter(response.context["messages"])))


def test_one_click_lifts_both_of_a_users_locks(admin_client):
    for number in range(45):
        attempt(ip=f"203.0.113.{number}")
    fail(5)
    assert len(current_locks()) == 2
    assert unlock_the_pair(admin_client) == "Unlocked logins for sam."
    assert attempt("right").status_code == 200


def test_it_says_what_remains(admin_client):
    for name in ("sam", "a", "b", "c"):
        fail(5, name=name)
    assert unlock_the_pair(admin_client) == "Lifted that lock on sam. These remain: Address 192.0.2.1."
    assert attempt("right").status_code == 429


def test_a_login_violation_is_explained_by_the_login_rules(admin_client, clock):
    fail(6)
    page = admin_client.get(f"{ADMIN}/violation/{Violation.objects.get().pk}/change/").text
    link = html.unescape(re.search(r'href="([^"]*explain/login[^"]*)"', page)[1])
    text = admin_client.get(link).text
    for words in ("ends in 1 minute", "5 a minute, per username and address", "5 of 5", "5 of 20", "5 of 50"):
        assert words in text
    clock.advance(60)
    assert "No lock, ban or block stops a login from 192.0.2.1 now." in admin_client.get(link).text


def test_a_captcha_rules_page_has_only_what_applies(admin_client):
    rule = LoginRule.objects.create(per="username+ip", rate="8/m", action="challenge")
    page = admin_client.get(f"{ADMIN}/loginrule/{rule.pk}/change/").text
    assert "Ask for a CAPTCHA after 8 a minute, per username and address" in page
    assert "has logged in before" in page
    assert 'name="lockout"' not in page
    assert (
        'name="lockout"' in admin_client.get(f"{ADMIN}/loginrule/{LoginRule.objects.first().pk}/change/").text
    )
