"""A customer's page says what their next call and login get, under reservations, bans and locks."""

import random
from datetime import timedelta

import pytest
from django.contrib.auth.models import User
from django.test import Client

from django_ratelimit_plans import block, grant, set_override
from django_ratelimit_plans.models import BanRule, LoginRule
from tests.admin.helpers import customer_url
from tests.shortcuts import ADMIN, attempt, edit, limit, logged_in, seeds

pytestmark = pytest.mark.usefixtures("db")
ADDRESSES = ["192.0.2.1", "192.0.2.2", "198.51.100.7"]


@pytest.fixture(params=seeds(16, quick=3))
def dice(request, db, clock):
    BanRule.objects.create(name="scanners", on="404", rate="1/m", duration="90s")
    return random.Random(request.param)


@pytest.fixture
def users(db):
    return [User.objects.create_user(name, password="right") for name in ("sam", "kim")]


def bar_at_random(dice, clock, user):
    kind, until = dice.random(), clock.now() + timedelta(seconds=70)
    if kind < 0.06:
        Client().get("/nowhere/", REMOTE_ADDR=dice.choice(ADDRESSES))
    elif kind < 0.1:
        block(dice.choice([user, "192.0.2.0/24", *ADDRESSES]), expires_at=until)


def test_the_page_and_explain_tell_of_a_call_that_reserves(dice, users, clock, admin_client):
    limit(f"{dice.randint(500, 1500)}/{dice.choice(['month', 'h'])}", "tokens", counts="charges")
    limit("4/m", per=dice.choice(["subject", "ip"]))
    calls = {
        user: (logged_in(user, REMOTE_ADDR=dice.choice(ADDRESSES)), dice.randint(100, 400)) for user in users
    }
    last_refused_by, told = {}, set()
    for _ in range(30):
        clock.advance(dice.choice([0, 0, 5, 40]))
        user = dice.choice(users)
        client, cost = calls[user]
        bar_at_random(dice, clock, user)
        if dice.random() < 0.1:
            set_override(user, "tokens", f"{dice.randint(1000, 3000)}/month")
            grant(user, "tokens", dice.randint(1, 300))
        url, address = f"/api/reserving/?amount={cost}", client.defaults["REMOTE_ADDR"]
        status = admin_client.get(customer_url(f"user:{user.pk}")).context["status"]
        query = {"path": url, "subject": user.username, "address": address}
        answer = admin_client.get(f"{ADMIN}/explain/", query).context["found"].answer
        response = client.get(url)
        name = response.status_code != 200 and response.json().get("limit_name", "barred")

        assert not answer.startswith("Allowed")
        if (
            answer[0].isdigit()
            or name in ("requests", "barred")
            or name == last_refused_by.get(user) == "tokens"
        ):
            assert answer.startswith(str(response.status_code))
        assert name or not status.is_refused
        if name and not status.is_refused:  # then it must have said that it could not know
            caveats = {"tokens": "“tokens” has" in status.sentence, "barred": bool(status.unchecked)}
            assert caveats.get(name, "requests" not in last_refused_by.get(user, "")), status
            assert name == "barred" or name != last_refused_by.get(user)
        if name and name != "barred":
            last_refused_by[user] = name
        elif name:
            last_refused_by.pop(user, None)
        told.add(status.is_refused)
    assert told == {True, False}


def test_the_page_and_explain_tell_of_a_login(dice, users, clock, admin_client):
    for rule, rate in zip(LoginRule.objects.all(), ["2/m", "4/m", "5/10m"], strict=True):
        edit(rule, rate=rate, mode=dice.choice(["enforce"] * 4 + ["shadow"]))
    if dice.random() < 0.4:
        LoginRule.objects.create(per=dice.choice(["ip", "username"]), rate="3/5m", action="challenge")
    outcomes = set()
    for _ in range(25):
        clock.advance(dice.choice([0, 0, 5, 40]))
        user, address = dice.choice(users), dice.choice(ADDRESSES)
        bar_at_random(dice, clock, user)
        for _ in range(dice.choice([0, 0, 1, 3])):
            attempt(name=dice.choice([user.username, "nobody"]), ip=dice.choice([address, *ADDRESSES]))
        edit(user, is_active=dice.random() > 0.1)
        login = admin_client.get(customer_url(f"user:{user.pk}"), {"address": address}).context["login"]
        query = {"subject": user.username, "address": address}
        assert admin_client.get(f"{ADMIN}/explain/login/", query).context["login"].causes == login.causes

        response = attempt("right", user.username, address)
        error = response.json()["error"] if response.status_code in (403, 429) else ""
        first = next((each for each in login.causes if not each.startswith("Logging in will not help")), "")
        words = {"blocked": "Refused now", "login_locked": "by a lock", "challenge_required": "CAPTCHA"}
        if response.status_code == 200:
            assert not first
        else:
            assert words.get(error, "inactive") in first
        outcomes.add(response.status_code == 200)
    assert outcomes == {True, False}
