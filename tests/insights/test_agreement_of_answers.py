"""A customer's page says what their next call and login get, under reservations, bans and locks."""

import random
import re
from datetime import timedelta

import pytest
from django.contrib.auth.models import User
from django.test import Client

from django_ratelimit_plans import block, grant, set_override
from django_ratelimit_plans.models import BanRule, LoginRule
from tests.admin.helpers import customer_url
from tests.shortcuts import ADMIN, attempt, edit, endpoint, limit, logged_in, seeds, with_token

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
            caveats = {"tokens": "would pass" not in status.sentence, "barred": bool(status.unchecked)}
            assert caveats.get(name, "requests" not in last_refused_by.get(user, "")), status
            assert name == "barred" or name != last_refused_by.get(user)
        if name and name != "barred":
            last_refused_by[user] = name
        elif name:
            last_refused_by.pop(user, None)
        told.add(status.is_refused)
    assert told == {True, False}


@pytest.mark.slow
def test_the_page_tells_of_the_very_call_that_was_refused(dice, users, clock, admin_client):
    """Each endpoint has limits of its own, and neighbours spend those that count by address."""
    urls = ["/api/drf/", "/api/private/", "/throttled/"]
    for number, url in enumerate(urls):
        on = endpoint(f"part{number}", url)
        for per in dice.sample(["subject", "ip", "global", "user+view"], 2):
            rate = f"{dice.randint(1, 3)}/{dice.choice(['m', '2m', '5m'])}"
            limit(rate, f"{per[:2]}{number}", on, per=per, algorithm="sliding_log")
    users = [*users, User.objects.create_user("lee")]
    homes = dict(zip(users, [ADDRESSES[0], ADDRESSES[0], dice.choice(ADDRESSES)], strict=True))
    refused_at, outcomes = {}, set()

    def call(user, url):
        response = with_token(user).get(url, REMOTE_ADDR=homes[user], follow=True)
        if response.status_code == 429 and user.is_active:
            refused_at[user] = response.wsgi_request.path
        return response

    for _ in range(30):
        clock.advance(dice.choice([1, 1, 1, 20, 70, 400]))
        for _ in range(2):
            call(dice.choice(users), dice.choice(urls))
            clock.advance(61 if dice.random() < 0.3 else 1)
        user = dice.choice(users)
        edit(user, is_active=dice.random() > 0.15)
        url = refused_at.get(user) or dice.choice(urls)
        was_refused = user in refused_at
        status = admin_client.get(customer_url(f"user:{user.pk}")).context["status"]
        query = {"path": dice.choice([url, url[:-1]]), "subject": user.username, "address": homes[user]}
        answer = admin_client.get(f"{ADMIN}/explain/", query).context["found"].answer
        response = call(user, query["path"])

        assert ("inactive" in status.sentence) == ("inactive" in answer) == (not user.is_active)
        if not user.is_active:
            assert response.status_code != 200
        elif response.status_code == 200:
            assert answer.endswith("Allowed.")
            assert not (was_refused and status.is_refused), status
        else:
            name, message = response.json()["limit_name"], response.json()["message"]
            assert answer.endswith(f"429 from “{name}”: {message}")
            if was_refused:
                assert status.sentence.startswith(f"Refused now by “{name}”")
                assert f"passes {re.search(r'in [0-9]+ [a-z]+', message)[0]}" in status.sentence
        if user.is_active and was_refused:
            outcomes.add(response.status_code)
        edit(user, is_active=True)
    assert outcomes == {200, 429}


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
