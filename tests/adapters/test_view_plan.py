"""Where each view's limits are decided, and that nothing is charged twice."""

from functools import wraps

import pytest
from django.contrib.auth.models import User
from django.http import HttpResponseRedirect
from django.urls import path, resolve
from django.views.decorators.cache import never_cache
from rest_framework.decorators import api_view
from rest_framework.response import Response
from rest_framework.views import APIView

from django_ratelimit_plans import history, ratelimit, set_plan, usage
from django_ratelimit_plans.adapters.view_plan import view_plan
from django_ratelimit_plans.limiter.state import state_of
from tests.insights.site import ENDPOINTS
from tests.shortcuts import endpoint, limit, logged_in, ok, passed, passes, statuses

pytestmark = [pytest.mark.usefixtures("db", "clock"), pytest.mark.urls(__name__)]
AS_SAM = {"headers": {"X-Name": "sam"}}


def by_header(view):
    """A project's own way to authenticate."""

    @wraps(view)
    def authenticate(request):
        if "X-Name" not in request.headers:
            return HttpResponseRedirect("/login/")
        request.user = User.objects.get(username=request.headers["X-Name"])
        return view(request)

    return authenticate


class Delegating(APIView):
    """As DRF's generic views, whose post() calls create()."""

    def get(self, request):
        return self.search(request)

    @ratelimit(group="search", cost=4)
    def search(self, request):
        return Response()


urlpatterns = [
    path("api/own-login/", by_header(ratelimit(ok))),
    path("api/two/", ratelimit(group="search")(by_header(ratelimit(cost=2)(ok)))),
    path("api/in-code/", by_header(ratelimit("2/m")(ok))),
    path("api/function/", api_view()(ratelimit(group="search", cost=4)(lambda request: Response()))),
    path("api/delegating/", Delegating.as_view()),
]


def used(subject):
    return {item.name: item.used for item in usage(subject)}


@pytest.mark.parametrize("url", ["/api/own-login/", "/api/two/"])
def test_a_decorator_that_names_an_endpoint_decides_for_whom_it_finds(tiers, sam, client, redis, url):
    set_plan(sam, "pro")
    client.get(url, **AS_SAM)
    assert redis.commands_during(lambda: client.get(url, **AS_SAM)) == ["EVALSHA"]
    assert passed(client, url, 9, **AS_SAM) == 3
    assert used("127.0.0.1") == {"requests": 0}


@pytest.mark.parametrize("has_middleware", [True, False])
def test_a_request_that_never_reaches_it_is_charged_on_its_way_out(client, settings, has_middleware):
    settings.MIDDLEWARE = settings.MIDDLEWARE if has_middleware else settings.MIDDLEWARE[:-1]
    limit("2/m", "search", endpoint("search", ""))
    assert statuses(client, "/api/two/", 3) == [302, 302, 429]


def test_a_limit_that_names_no_endpoint_counts_only_what_reaches_it(sam, client):
    limit("9/m", per="ip")
    assert statuses(client, "/api/in-code/", 3) == [302] * 3
    assert passed(client, "/api/in-code/", 3, **AS_SAM) == 2
    assert used("127.0.0.1") == {"requests": 5}


@pytest.mark.parametrize(("url", "round_trips"), [("/api/function/", 1), ("/api/delegating/", 2)])
def test_a_decorator_in_a_drf_view_adds_its_endpoint_and_its_cost(sam, redis, url, round_trips):
    limit("9/m")
    limit("10/m", "points", counts="cost")
    limit("9/m", "search", endpoint("search", ""))
    client = logged_in(sam)
    assert "remaining=6" in client.get(url)["RateLimit"]
    assert len(redis.commands_during(lambda: client.get(url))) == round_trips
    assert client.get(url).status_code == 429
    assert used(sam) == {"points": 8, "requests": 2, "search": 2}


@pytest.mark.parametrize("order", [1, -1])
def test_two_limits_on_one_counter_both_hold_though_they_are_apart(order):
    outer, inner = [ratelimit("9/m"), ratelimit("3/m")][::order]
    assert passes(outer(never_cache(inner(ok))), 9) == 3


def test_two_quotas_of_one_name_are_in_history_once_though_they_are_apart(monkeypatch):
    monkeypatch.setattr("django_ratelimit_plans.limiter.registry._named_rules", {})
    daily, monthly = ratelimit("5/d", algorithm="quota", name="both"), ratelimit("8/month", name="both")
    assert passes(daily(never_cache(monthly(ok))), 9) == 5
    assert [row.used for row in history("127.0.0.1")] == [5]


@pytest.mark.parametrize("url", [url for url in ENDPOINTS if "nowhere" not in url])
def test_a_request_takes_the_steps_that_explain_reads(client, settings, url):
    settings.ROOT_URLCONF = "tests.insights.site"
    limit("99/m")
    taken = state_of(client.get(url).wsgi_request).steps
    planned = view_plan(resolve(url).func, "GET", has_middleware=True).steps()
    assert taken
    assert [(each.limits, each.groups, each.reach, each.with_plans) for each in taken] == [
        (each.limits, each.groups, each.reach, each.with_plans) for each in planned
    ]
