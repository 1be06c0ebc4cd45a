"""A small site that uses every kind of stored thing. It calls only documented names."""

from datetime import UTC, datetime, timedelta

from django.http import HttpResponse
from django.test import Client
from django.urls import path

from django_ratelimit_plans import Limiter, Subject, charge, ratelimit, set_override, set_plan
from django_ratelimit_plans.models import AccessRule

START = datetime(2027, 3, 14, 12, tzinfo=UTC)
END = START + timedelta(days=1, seconds=10)
SETTINGS = {"ROOT_URLCONF": __name__, "MIDDLEWARE": ["django_ratelimit_plans.middleware.RateLimitMiddleware"]}
RULES = """
[plans.free]
default_for = "authenticated"
[plans.pro]
name = "Pro 프로"

[endpoints.default]
paths = ["/api/*"]
[endpoints.search]
views = ["search"]
methods = ["GET"]
cost = 2
[endpoints.health]
paths = ["/api/health/"]
exempt = true

[[limits]]
name = "monthly"
plan = "free"
rate = "10/month"

[[limits]]
name = "monthly"
plan = "pro"
rate = "20/month"
refund_on = "5xx"

[[limits]]
name = "tokens"
rate = "1k/week"
algorithm = "quota"
counts = "charges"

[[limits]]
name = "search"
endpoint = "search"
rate = "10/30d"
algorithm = "token_bucket"
burst = 12
counts = "cost"
per = "ip+header:X-Team"

[[limits]]
name = "monthly"
plan = "pro"
rate = "2/month"
mode = "shadow"

[[login_rules]]
per = "username"
rate = "10/h"
action = "challenge"
mode = "off"
"""


def subject(request):
    return Subject(request.headers["X-Subject"], label="Example") if "X-Subject" in request.headers else None


def view(request):
    return HttpResponse("ok")


def other_view(request):
    return HttpResponse("ok")


def metered(request):
    charge(request, "tokens", 100)
    return HttpResponse("ok")


def by_team(group, request):
    return request.headers["X-Team"]


def by_header(name):
    def key(group, request):
        return request.headers[name]

    return key


urlpatterns = [
    path("api/items/", view),
    path("api/metered/", metered),
    path("search/", view, name="search"),
    path("unnamed/", ratelimit("10/month", key="ip", method="GET")(view)),
    path("named/", ratelimit("10/month", name="reports")(view)),
    path("grouped/", ratelimit("10/month", key=by_team, group="uploads")(view)),
    path("factory/", ratelimit("10/month", key=by_header("X-Team"))(view)),
    path(
        "stacked/",
        ratelimit("10/month", key=by_header("X-Subject"))(
            ratelimit("99/month", key=by_header("X-Team"))(other_view)
        ),
    ),
]


def get(url, subject_id):
    client = Client(headers={"X-Subject": subject_id, "X-Team": "blue"})
    return lambda: client.get(url).status_code == 200


# For each quota: one call to it, how many calls are made on each of the two days, and how many are then left.
QUOTAS = {
    "the default plan": (get("/api/items/", "org:free"), 2, 6),
    "an assigned plan": (get("/api/items/", "org:pro"), 3, 14),
    "a billing day between the two days": (get("/api/items/", "org:billed"), 4, 16),
    "a trial": (get("/api/items/", "org:trial"), 1, 18),
    "an override": (get("/api/items/", "org:raised"), 6, 3),
    "one that is spent": (get("/api/items/", "org:spent"), 6, 0),
    "charges, in a week that began on the second day": (get("/api/metered/", "org:tokens"), 3, 7),
    "unnamed, in code": (get("/unnamed/", "org:free"), 1, 8),
    "named, in code": (get("/named/", "org:free"), 2, 6),
    "by a key function": (get("/grouped/", "org:free"), 3, 4),
    "by a key function from a factory": (get("/factory/", "org:free"), 4, 2),
    "by two such functions on one view": (get("/stacked/", "org:free"), 3, 4),
    "a Limiter": (lambda: bool(Limiter("outbound", "10/month").hit("account")), 2, 6),
}
search = get("/search/", "org:free")
blocked = get("/api/items/", "org:blocked")


def play(clock):
    set_plan("org:pro", "pro")
    set_plan("org:tokens", "pro")
    set_plan("org:billed", "pro", quota_day=15)
    set_plan("org:trial", "pro", expires_at=START + timedelta(days=14))
    set_override("org:raised", "monthly", "15/month", reason="Asked for more", author="support")
    AccessRule.objects.create(action="block", subject="org:blocked", reason="Scraping")
    AccessRule.objects.create(action="allow", network="192.0.2.0/24", expires_at=START + timedelta(days=30))
    for pause in (86_400, 10):
        for call, daily, _ in QUOTAS.values():
            for _ in range(daily):
                call()
        search()
        blocked()
        clock.advance(pause)
    Client().get("/health/")  # usage is written as a request ends
