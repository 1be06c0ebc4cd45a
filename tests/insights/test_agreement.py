"""explain, usage() and the customer's page say what the next real request gets, whatever the rules."""

import json
import random
from dataclasses import asdict
from datetime import timedelta

import http_sf
import pytest
from django.contrib.admin.utils import quote
from django.contrib.auth.models import User
from django.core.serializers.json import DjangoJSONEncoder
from django.test import Client

from django_ratelimit_plans import set_override, set_plan, usage
from django_ratelimit_plans.identity.users import as_subject
from django_ratelimit_plans.insights.explain import explain
from django_ratelimit_plans.models import AccessRule
from tests.shortcuts import ADMIN, endpoint, limit, logged_in, plan, seeds

from .site import ENDPOINTS

REQUESTS = 25
ADDRESS = "192.0.2.1"
PLANS = ["anonymous", "free", "pro"]
SHAPES = [
    ("m", {}),
    ("m", {"algorithm": "fixed_window"}),
    ("m", {"algorithm": "sliding_log"}),
    ("h", {"algorithm": "token_bucket"}),
    ("month", {}),
]


class World:
    """Rules and callers that are drawn from a seed."""

    def __init__(self, seed, clock):
        self.dice = dice = random.Random(seed)
        for slug in PLANS:
            plan(slug)
        self.endpoints = {
            "default": endpoint("default", "/api/*", cost=dice.choice([1, 2])),
            "extra": endpoint("extra", "/api/items/7/*", exempt=dice.random() < 0.15),
            "agreed": endpoint("agreed", ""),
        }
        self.limits = {}  # each name's endpoint and key
        for name, on in [("a", "default"), ("b", "default"), ("c", "extra"), ("agreed", "agreed")]:
            self.add_limits(name, on)

        users = [
            User.objects.create(username="alone"),
            User.objects.create(username="other"),
            *(
                User.objects.create(username=name, last_name="acme", first_name="pro")
                for name in ("m1", "m2")
            ),
        ]
        self.callers = [(user, logged_in(user)) for user in users] + [(ADDRESS, Client(REMOTE_ADDR=ADDRESS))]
        for subject in [*users, ADDRESS, "org:acme"]:
            self.add_grants(subject, clock)

    def add_limits(self, name, on):
        dice = self.dice
        per = (
            "user" if name == "agreed" else dice.choice(["subject", "subject", "user", "global", "user+view"])
        )
        counts = dice.choice(["requests", "requests", "cost"])
        for slug in dice.sample([None, *PLANS], dice.randint(0, 4)):
            unit, options = dice.choice(SHAPES)
            rate = "unlimited" if dice.random() < 0.1 else f"{dice.randint(1, 6)}/{unit}"
            mode = dice.choice(["enforce"] * 6 + ["shadow", "off"])
            limit(rate, name, self.endpoints[on], slug, per=per, counts=counts, mode=mode, **options)
            self.limits[name] = (on, per)

    def add_grants(self, subject, clock):
        dice = self.dice
        until = dice.choice([None, clock.now() + timedelta(seconds=90)])
        if dice.random() < 0.4 and not getattr(subject, "last_name", ""):  # a member can have no plan
            set_plan(subject, dice.choice(PLANS), expires_at=until, quota_day=dice.choice([None, 9]))
        if self.limits and dice.random() < 0.4:
            rate = dice.choice(["0/m", "2/m", "8/m", "3/month", "unlimited"])
            set_override(subject, dice.choice(sorted(self.limits)), rate, expires_at=until)
        if dice.random() < 0.2:
            action = dice.choice(["allow", "block"])
            AccessRule.objects.create(action=action, subject=as_subject(subject).id, expires_at=until)

    def requests(self, clock):
        """A few callers and URLs, so that limits are reached."""
        callers, urls = self.dice.sample(self.callers, 2), self.dice.sample(sorted(ENDPOINTS), 4)
        for _ in range(REQUESTS):
            clock.advance(self.dice.choice([0, 0, 0, 1, 25]))
            yield *self.dice.choice(callers), self.dice.choice(urls)


@pytest.fixture(params=seeds(24, quick=6))
def world(request, db, clock, settings, configure):
    settings.ROOT_URLCONF = "tests.insights.site"
    configure(SUBJECT="tests.project.hooks.organisation", HEADERS=["draft-10"])
    return World(request.param, clock)


def items(response, name):
    return dict(http_sf.parse(response[name].encode(), tltype="list")) if name in response else {}


def test_explain_gives_the_next_requests_answer(world, clock):
    for who, client, url in world.requests(clock):
        refusal = explain("GET", url, as_subject(who)).refusal
        response = client.get(url)
        if refusal is None:
            assert response.status_code == (404 if "nowhere" in url else 200), url
        elif refusal.reason == "blocked":
            assert response.status_code == 403, url
        else:
            assert response.status_code == 429, url
            assert (response.json()["limit_name"], response.json().get("retry_after", 0)) == (
                refusal.name,
                refusal.retry_after,
            )


def test_usage_gives_what_the_next_request_finds(world, clock):
    for who, client, url in world.requests(clock):
        listed = {item.name: item for item in usage(who)}
        response = client.get(url)
        if response.status_code == 403 or "opted-out" in url:  # no limit of the caller's own is met
            continue
        met = items(response, "RateLimit-Policy")
        stored = {
            name
            for name, (on, per) in world.limits.items()
            if on in ENDPOINTS[url] and per in ("subject", "user")
        }
        for name in (stored & met.keys()) - {"agreed"}:
            assert listed[name].limit == met[name]["q"], url
        if response.status_code == 429:
            for name, left in items(response, "RateLimit").items():
                assert name not in stored - {"agreed"} or listed[name].remaining == left["r"], url
        elif not ("extra" in ENDPOINTS[url] and world.endpoints["extra"].exempt):
            limited = {name for name in stored & listed.keys() if listed[name].limit is not None}
            assert limited <= met.keys(), url
            assert all(listed[name].remaining for name in limited - {"agreed"}), url


def test_the_customers_page_and_usage_give_what_the_usage_endpoint_tells_the_caller(
    world, clock, admin_client
):
    for number, (who, client, url) in enumerate(world.requests(clock)):
        client.get(url)
        if number % 8:
            continue
        page = admin_client.get(f"{ADMIN}/customer/{quote(as_subject(who).id)}/change/").context
        told = client.get("/usage/")
        assert ("by a block" in page["status"].sentence) == (told.status_code == 403)
        if told.status_code == 403:
            continue
        limits = told.json()["limits"]
        assert page["plan"].slug == told.json()["plan"]
        assert json.loads(json.dumps([asdict(item) for item in usage(who)], cls=DjangoJSONEncoder)) == limits
        rows = [row for row in page["limits"] if row["own"] and not row["rule"].shadow]
        shown = [
            (row["rule"].name, row.get("capacity"), row.get("used", 0))
            for row in rows
            if row.get("used") or row["rule"].source != "code"
        ]
        assert sorted(shown, key=str) == sorted(
            [(each["name"], each["limit"], each["used"]) for each in limits], key=str
        )
