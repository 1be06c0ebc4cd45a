"""How much one warm request does. It times nothing. When a count falls, lower it here too."""

import sys
from datetime import timedelta
from pathlib import Path

import ninja  # noqa: F401 (with it imported, a decorator has one more wrapper)
import pytest
from django.contrib.auth.models import AnonymousUser
from django.core.signals import request_finished
from django.urls import path, resolve
from django.utils import timezone
from rest_framework.decorators import api_view
from rest_framework.response import Response

import django_ratelimit_plans
from django_ratelimit_plans import grant, ratelimit, set_subscription
from django_ratelimit_plans.billing import streams
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.middleware import RateLimitMiddleware
from django_ratelimit_plans.rules.applying import add_starter_rules
from tests.shortcuts import limit, logged_in, ok, with_token

pytestmark = pytest.mark.usefixtures("db", "clock")
PACKAGE = str(Path(django_ratelimit_plans.__file__).parent)


def calls_during(job):
    """Of our own Python functions. Comprehensions are left out, as only some versions of Python call them."""
    calls = []

    def note(frame, event, argument):
        code = frame.f_code
        if event == "call" and code.co_filename.startswith(PACKAGE) and not code.co_name.endswith("comp>"):
            calls.append(code.co_qualname)

    sys.setprofile(note)
    try:
        job()
    finally:
        sys.setprofile(None)
    return calls


def middleware():
    ours = RateLimitMiddleware(lambda request: ours.process_view(request, ok, (), {}) or ok(request))
    return ours


def starter_rules(user):
    add_starter_rules()


def on_credits(user):
    limit("1000/m")
    limit("1/month", "monthly")
    grant(user, "monthly", 1000)


def on_overage(user):
    limit("1000/m")
    limit("1/month", "monthly", mode="soft")


def subscribed(user):
    add_starter_rules()
    set_subscription(user, "pro", anchor=timezone.now(), quantity=3)
    grant(user, "monthly", 1000, expires_at=timezone.now() + timedelta(days=1))


def three_limits(user):
    for unit in "mhd":
        limit(f"1000/{unit}", unit)


def flood(user):
    limit("1/h")


def no_rules(user):
    pass


def check_work(redis, send, status, most_calls, round_trips):
    for _ in range(30):
        send()
    responses = []
    calls = calls_during(lambda: responses.append(send()))
    assert responses[0].status_code == status
    assert len(calls) <= most_calls, calls
    assert len(redis.commands_during(send)) == round_trips


@pytest.mark.parametrize(
    ("rules", "guard", "status", "most_calls", "round_trips"),
    [
        (starter_rules, middleware, 200, 40, 1),
        (subscribed, middleware, 200, 40, 1),
        (on_credits, middleware, 200, 40, 1),
        (on_overage, middleware, 200, 44, 1),
        (three_limits, middleware, 200, 33, 1),
        (flood, middleware, 429, 59, 0),
        (no_rules, middleware, 200, 13, 0),
        (no_rules, lambda: ratelimit("1000/m", key="ip")(ok), 200, 28, 1),
    ],
)
def test_around_the_view(rf, redis, sam, monkeypatch, rules, guard, status, most_calls, round_trips):
    """As in the benchmark: the guard, and then what is done as a request finishes."""
    monkeypatch.setattr("django_ratelimit_plans.insights.violations.ViolationLog.burst", 0)
    rules(sam)
    guarded = guard()

    def send():
        request = rf.get("/api/plain/")
        request.user = sam if guard is middleware else AnonymousUser()
        request.resolver_match = resolve(request.path)
        response = guarded(request)
        writer.write_due()
        return response

    check_work(redis, send, status, most_calls, round_trips)


def drf_view():
    return api_view()(lambda request: Response())


urlpatterns = [
    path("api/plain/", ok),
    path("api/decorated/", ratelimit(ok)),
    path("api/drf/", drf_view()),
    path("api/all-three/", ratelimit(drf_view())),
]


@pytest.mark.urls(__name__)
@pytest.mark.parametrize(
    ("url", "client_of", "most_calls"),
    [
        ("/api/plain/", logged_in, 44),
        ("/api/decorated/", logged_in, 48),
        ("/api/drf/", with_token, 54),
        ("/api/all-three/", with_token, 66),
    ],
)
def test_through_djangos_handler(redis, sam, starter, url, client_of, most_calls):
    request_finished.disconnect(streams._end_asgi_request)  # an earlier test may have metered a stream
    client = client_of(sam)
    check_work(redis, lambda: client.get(url), 200, most_calls, round_trips=1)
