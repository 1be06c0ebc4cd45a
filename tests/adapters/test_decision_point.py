"""Where each view's limits are decided, and that nothing is charged twice."""

from functools import wraps

import pytest
from django.contrib.auth import logout
from django.contrib.auth.models import User
from django.core.exceptions import PermissionDenied
from django.http import HttpResponseRedirect
from django.urls import path, resolve
from django.utils.decorators import method_decorator
from django.views import View
from django.views.decorators.cache import never_cache
from ninja import NinjaAPI
from ninja.decorators import decorate_view
from rest_framework.decorators import api_view
from rest_framework.exceptions import APIException
from rest_framework.response import Response
from rest_framework.views import APIView

from django_ratelimit_plans import Subject, block, grant, history, ratelimit, set_plan, usage
from django_ratelimit_plans.adapters.decision_point import decision_point
from django_ratelimit_plans.insights.explain import explain
from django_ratelimit_plans.limiter.state import state_of
from django_ratelimit_plans.throttling import PlanThrottle
from tests.insights.site import ENDPOINTS
from tests.shortcuts import endpoint, limit, logged_in, ok, passed, passes, statuses, with_token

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


ran = []


def noting(request):
    ran.append(request)
    return ok(request)


def forbidding(view):
    @wraps(view)
    def check_password(request):
        ran.append(request)
        raise PermissionDenied

    return check_password


def hidden(view):
    """Without wraps(), so the plan cannot see what is inside."""
    return lambda request: view(request)


@method_decorator(ratelimit("2/m", key="ip", group="sms"), name="dispatch")
class Sms(View):
    @method_decorator(ratelimit)
    def get(self, request):
        return noting(request)


@ratelimit
class Parent(View):
    pass


class SkipsItsParent(Parent):
    def dispatch(self, request):
        return noting(request)


class Costly(APIView):
    @method_decorator(ratelimit(cost=4))
    def get(self, request):
        return Response()


class Busy(APIView):
    def check_throttles(self, request):
        raise APIException


class Unthrottled(APIView):
    throttle_classes = ()

    @method_decorator(ratelimit)
    @method_decorator(ratelimit("50/m", key="ip"))
    def get(self, request):
        return Response()


class Unscoped(Unthrottled):
    def get(self, request):
        return Response()


class Scoped(Unscoped):
    throttle_scope = "export"

    def check_throttles(self, request):
        super().check_throttles(request)


def logging_out(request):
    logout(request)
    return ratelimit("50/m", key="ip")(ok)(request)


api = NinjaAPI(urls_namespace="plans")
api.get("/costly/")(ratelimit(cost=4)(lambda request: {}))
api.get("/guarded/", auth=ran.append)(
    decorate_view(ratelimit("2/m", key="ip", group="guard"))(lambda request: {})
)

urlpatterns = [
    path("api/own-login/", by_header(ratelimit(ok))),
    path("api/two/", ratelimit(group="search")(by_header(ratelimit(ok)))),
    path("api/outer-cost/", ratelimit(cost=2)(by_header(ratelimit(ok)))),
    path("api/in-code/", by_header(ratelimit("9/m")(ok))),
    path("api/strict/", by_header(ratelimit("2/m")(ok))),
    path("api/hidden/", hidden(by_header(ratelimit(ok)))),
    path("api/hidden-drf/", hidden(api_view()(lambda request: Response()))),
    path("api/forbidden/", forbidding(ratelimit(ok))),
    path("api/guarded/", ratelimit("2/m", key="ip", group="guard")(forbidding(ratelimit(ok)))),
    path("api/sms/", Sms.as_view()),
    path("api/skips/", SkipsItsParent.as_view()),
    path("api/function/", api_view()(ratelimit(group="search", cost=4)(lambda request: Response()))),
    path("api/delegating/", Delegating.as_view()),
    path("api/costly/", Costly.as_view()),
    path("api/busy/", Busy.as_view()),
    path("api/unthrottled/", Unthrottled.as_view()),
    path("api/unscoped/", Unscoped.as_view()),
    path("api/scoped/", ratelimit("50/m", key="ip")(Scoped.as_view())),
    path("api/logout/", logging_out),
    path(
        "api/no-sessions/",
        hidden(Unscoped.as_view(authentication_classes=(), throttle_classes=[PlanThrottle])),
    ),
    path("api/on-post/", by_header(ratelimit(method="POST")(ok))),
    path("api/watching/", ratelimit(never_cache(ratelimit(cost=2, block=False)(noting)))),
    path("api/mailing/", ratelimit(cost=5)(hidden(ratelimit(group="email")(ok)))),
    path("api/export/", ratelimit(group="export")(hidden(api_view()(lambda request: Response())))),
    path("api/ninja/", api.urls),
]


@pytest.fixture(autouse=True)
def _nothing_has_run():
    ran.clear()


def used(subject):
    return {item.name: item.used for item in usage(subject)}


def test_a_decorator_that_names_an_endpoint_decides_for_whom_it_finds(tiers, sam, client, redis):
    set_plan(sam, "pro")
    client.get("/api/own-login/", **AS_SAM)
    assert redis.commands_during(lambda: client.get("/api/own-login/", **AS_SAM)) == ["EVALSHA"]
    assert passed(client, "/api/own-login/", 9, **AS_SAM) == 3
    assert used("127.0.0.1") == {"requests": 0}


def test_a_request_that_never_reaches_it_is_charged_on_its_way_out(client):
    limit("2/m")
    assert statuses(client, "/api/own-login/", 3) == [302, 302, 429]


def test_a_blocked_caller_reaches_nothing_that_is_around_it(client):
    client.get("/api/forbidden/")
    assert len(ran) == 1
    block("127.0.0.1")
    client.get("/api/forbidden/")
    assert len(ran) == 1


@pytest.mark.parametrize("has_middleware", [True, False])
@pytest.mark.parametrize("url", ["/api/sms/", "/api/guarded/", "/api/ninja/guarded/"])
def test_a_decorator_refuses_before_anything_inside_it_runs(client, settings, url, has_middleware):
    settings.MIDDLEWARE = settings.MIDDLEWARE if has_middleware else settings.MIDDLEWARE[:-1]
    assert statuses(client, url, 4)[2:] == [429, 429]
    assert len(ran) == 2


def test_nothing_waits_for_a_decorator_on_an_overridden_method(client):
    limit("2/m")
    assert statuses(client, "/api/skips/", 3) == [200, 200, 429]
    assert len(ran) == 2


@pytest.mark.parametrize(
    "url", ["/api/two/", "/api/in-code/", "/api/on-post/", "/api/hidden/", "/api/hidden-drf/"]
)
@pytest.mark.parametrize("anonymous_rate", ["2/month", "2/h"])
def test_a_user_who_is_found_late_pays_in_place_of_their_address(store, sam, url, anonymous_rate):
    limit(anonymous_rate, of="anonymous")
    limit("3/month", of="free")
    assert passed(with_token(sam), url, 5, **AS_SAM) == 3
    assert [(row.subject, row.used) for row in history()] == [(f"user:{sam.pk}", 3)]
    assert used("127.0.0.1") == {"requests": 0}


def test_such_a_user_on_an_unlimited_plan_costs_their_address_nothing(sam, client):
    limit("2/m", of="anonymous")
    limit("unlimited", of="free")
    assert passed(client, "/api/hidden/", 5, **AS_SAM) == 5
    assert statuses(client, "/api/hidden/", 3) == [302, 302, 429]


def test_such_a_user_pays_the_highest_cost(sam, client):
    limit("9/month", counts="cost", of="free")
    limit("unlimited", counts="cost", of="anonymous")
    client.get("/api/outer-cost/", **AS_SAM)
    assert [(row.subject, row.used) for row in history()] == [(f"user:{sam.pk}", 2)]


@pytest.mark.parametrize("url", ["/api/costly/", "/api/ninja/costly/"])
def test_a_cost_that_is_found_late_is_refused_as_a_whole(store, client, clock, url):
    limit("11/m", counts="cost")
    assert statuses(client, url, 2) == [200, 200]
    assert explain("GET", url, Subject("ip:127.0.0.1")).refusal is not None
    refusal = client.get(url)
    assert "remaining=3" in refusal["RateLimit"]
    clock.advance(int(refusal["Retry-After"]))
    assert client.get(url).status_code == 200


@pytest.mark.parametrize("url", ["/api/logout/", "/api/no-sessions/"])
def test_a_later_step_that_finds_no_user_leaves_the_charge_with_the_user(sam, url):
    limit("1/month", of="anonymous")
    limit("2/month", of="free")
    assert [logged_in(sam).get(url).status_code for _ in range(3)] == [200, 200, 429]
    assert [(row.subject, row.used) for row in history()] == [(f"user:{sam.pk}", 2)]


def test_an_inner_rate_keeps_the_plan_that_a_bare_decorator_brought_back(sam):
    limit("2/month")
    limit("4/month", of="free")
    assert passed(with_token(sam), "/api/unthrottled/", 9) == 4


@pytest.mark.parametrize("between", [never_cache, lambda view: view])
@pytest.mark.parametrize("order", [1, -1])
def test_of_two_costs_under_one_name_the_higher_holds(monkeypatch, between, order):
    monkeypatch.setattr("django_ratelimit_plans.limiter.rule._named_rules", {})
    outer, inner = [ratelimit("10/month", name="both", cost=cost) for cost in (1, 5)][::order]
    assert passes(outer(between(inner(ok))), 9) == 2
    assert [row.used for row in history()] == [10]


@pytest.mark.parametrize("between", [never_cache, lambda view: view])
@pytest.mark.parametrize("order", [1, -1])
def test_one_limits_cost_is_never_set_against_anothers_amount(between, order):
    outer, inner = [ratelimit("3/m", group="x"), ratelimit("100/m", group="x", cost=5)][::order]
    assert passes(outer(between(inner(ok))), 9) == 3


def test_a_views_cost_is_not_charged_to_an_endpoint_that_only_its_helper_names(client):
    limit("9/m", counts="cost")
    limit("9/m", "emails", endpoint("email", ""), counts="cost")
    client.get("/api/mailing/")
    assert used("127.0.0.1") == {"requests": 5, "emails": 1}


def test_a_user_who_is_found_late_pays_the_cost_of_an_earlier_endpoint(sam):
    limit("99/month", counts="cost")
    endpoint("export", "", cost=10)
    with_token(sam).get("/api/export/")
    assert [(row.subject, row.used) for row in history()] == [(f"user:{sam.pk}", 10)]


def test_a_customer_on_credits_is_not_marked_as_limited(sam):
    limit("1/month", counts="cost")
    grant(sam, "requests", 2)
    assert statuses(logged_in(sam), "/api/watching/", 4) == [200, 200, 200, 429]
    assert [request.limited for request in ran] == [False] * 3


def test_a_subclass_meets_its_scope_though_its_parent_is_patched_too(client):
    limit("2/m", "exports", endpoint("export", ""))
    client.get("/api/unscoped/")
    assert passed(client, "/api/scoped/", 4) == 2


def test_a_request_that_a_views_own_throttling_refuses_costs_nothing(client):
    limit("2/m")
    assert statuses(client, "/api/busy/", 3) == [500] * 3
    assert used("127.0.0.1") == {"requests": 0}


def test_a_limit_that_names_no_endpoint_counts_only_what_reaches_it(sam, client):
    limit("9/m", per="ip")
    assert statuses(client, "/api/strict/", 3) == [302] * 3
    assert passed(client, "/api/strict/", 3, **AS_SAM) == 2
    assert used("127.0.0.1") == {"requests": 5}


@pytest.mark.parametrize(("url", "round_trips"), [("/api/function/", 1), ("/api/delegating/", 3)])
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


@pytest.mark.parametrize("order", [1, -1])
def test_two_quotas_of_one_name_are_in_history_once_though_they_are_apart(store, monkeypatch, order):
    monkeypatch.setattr("django_ratelimit_plans.limiter.rule._named_rules", {})
    daily, monthly = ratelimit("5/d", algorithm="quota", name="both"), ratelimit("8/month", name="both")
    outer, inner = [daily, monthly][::order]
    assert passes(outer(never_cache(inner(ok))), 9) == 5
    assert [row.used for row in history("127.0.0.1")] == [5]


@pytest.mark.parametrize("url", [url for url in ENDPOINTS if "nowhere" not in url])
def test_a_request_takes_the_steps_that_explain_reads(client, settings, url):
    settings.ROOT_URLCONF = "tests.insights.site"
    limit("99/m")
    taken = state_of(client.get(url).wsgi_request).steps
    planned = decision_point(resolve(url).func, "GET", has_middleware=True).steps()
    assert taken
    assert [(each.limits, each.groups, each.reach, each.with_plans) for each in taken] == [
        (each.limits, each.groups, each.reach, each.with_plans) for each in planned
    ]
