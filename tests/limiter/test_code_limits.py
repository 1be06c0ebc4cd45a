from functools import partial
from types import SimpleNamespace

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpResponse
from django.utils.decorators import method_decorator
from django.views import View
from django.views.decorators.cache import never_cache

from django_ratelimit_plans import ratelimit, usage
from django_ratelimit_plans.limiter import admission
from tests.project.urls import work
from tests.shortcuts import endpoint, limit, ok, passes, send

pytestmark = pytest.mark.usefixtures("store", "clock")


@pytest.mark.parametrize("between", [lambda view: view, never_cache], ids=["adjacent", "apart"])
@pytest.mark.parametrize("order", [1, -1])
def test_stacked_limits_charge_nothing_for_a_refusal(between, order):
    outer, inner = [ratelimit("5/s"), ratelimit("100/d", name="stacked")][::order]
    assert passes(outer(between(inner(ok))), 150) == 5
    assert {item.name: item.remaining for item in usage("127.0.0.1")}["stacked"] == 95


def test_methods():
    unsafe, reading = ratelimit("1/m", method=ratelimit.UNSAFE)(ok), ratelimit("1/m", method="get")(ok)
    assert [passes(unsafe, method=method) for method in ("GET", "POST", "DELETE")] == [5, 1, 0]
    assert [passes(reading, method=method) for method in ("HEAD", "GET")] == [1, 0]


def test_without_block_it_only_marks_the_request():
    view = ratelimit("1/m", block=False)(lambda request: HttpResponse(str(request.limited)))
    assert [send(view).content for _ in range(2)] == [b"False", b"True"]


@pytest.mark.parametrize("store", ["own_redis"], indirect=True)
@pytest.mark.parametrize(("on_failure", "is_marked"), [("deny", b"True"), ("allow", b"False")])
def test_without_block_an_outage_marks_what_it_would_have_refused(
    own_redis, configure, on_failure, is_marked
):
    configure(ON_STORE_FAILURE=on_failure)
    view = ratelimit("9/m", block=False)(lambda request: HttpResponse(str(request.limited)))
    own_redis.kill()
    assert send(view).content == is_marked


def test_callables_and_dotted_paths():
    view = ratelimit(
        rate="tests.project.hooks.two_a_minute", key=lambda group, request: request.GET.get("k")
    )(ok)
    assert [passes(view, path=path) for path in ("/?k=a", "/?k=b", "/?k=a&free")] == [2, 2, 5]
    assert passes(ratelimit("10/m", cost=lambda group, request: 4)(ok)) == 2


def test_a_group_takes_the_limits_stored_on_its_endpoint():
    limit("3/m", on=endpoint("export", ""))
    assert passes(ratelimit(group="export")(ok)) == 3


def test_a_leaky_bucket_delays_views_for_at_most_five_seconds(monkeypatch):
    slept = []
    monkeypatch.setattr(admission, "time", SimpleNamespace(sleep=slept.append))
    assert passes(ratelimit("1/2s", algorithm="leaky_bucket")(ok)) == 3
    assert slept == [2, 4]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"rate": "5/banana"}, "in its rate: “5/banana”"),
        ({"rate": "5/m", "key": "cookie:x"}, "in its key: “cookie:x”"),
        ({"rate": "5/m", "algorithm": "gcra"}, "Choose from"),
        ({"rate": "5/m", "cost": -1}, "in its cost"),
        ({"rate": "5/m", "method": "GET, POST"}, "give a list"),
    ],
)
def test_a_mistake_is_refused_where_it_is_written(options, cause):
    with pytest.raises(ImproperlyConfigured, match=cause):
        ratelimit(**options)


@pytest.mark.parametrize("order", [1, -1])
def test_a_soft_limit_beside_a_hard_one(order):
    outer, inner = [ratelimit("4/m"), ratelimit("2/m", block=False)][::order]
    view = outer(inner(lambda request: HttpResponse(status=202 if request.limited else 200)))
    assert [send(view).status_code for _ in range(5)] == [200, 200, 202, 202, 429]


def test_without_block_a_stored_limit_refuses_nothing():
    limit("1/m")
    assert passes(ratelimit(block=False)(ok), path="/api/x/") == 5
    assert passes(ratelimit(ok), path="/api/x/") == 0


def test_stacked_limits_with_other_costs_or_key_functions_are_apart():
    assert passes(ratelimit("10/m")(ratelimit("300/m", cost=100)(ok))) == 3
    by_team = ratelimit("9/m", key=lambda group, request: request.GET["team"])
    view = by_team(ratelimit("2/m", key=lambda group, request: request.GET["user"])(ok))
    assert [passes(view, path=path) for path in ("/?team=7&user=1", "/?team=9&user=7")] == [2, 2]


def test_a_cost_reaches_stored_limits_only_from_a_decorator_without_a_rate():
    limit("10/m", counts="cost")
    assert passes(ratelimit("1000/m", cost=500)(ok), path="/api/x/") == 2
    assert passes(ratelimit(cost=4)(ok)) == 2


def test_a_function_is_told_the_views_dotted_name():
    told = []
    send(ratelimit(rate=lambda group, request: told.append(group))(ok))
    assert told == ["tests.shortcuts.ok"]


STACKINGS = {
    "adjacent": lambda outer, inner: outer(inner(ok)),
    "apart": lambda outer, inner: outer(never_cache(inner(ok))),
    "method_decorator": lambda outer, inner: method_decorator(outer, "get")(
        method_decorator(inner, "get")(type("Page", (View,), {"get": lambda self, request: ok(request)}))
    ).as_view(),
}


@pytest.mark.parametrize("stack", STACKINGS.values(), ids=STACKINGS)
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("group", [None, "shared"])
def test_two_stacked_buckets_both_hold(stack, order, group, clock):
    slow = ratelimit("10/h", algorithm="token_bucket", burst=50, group=group)
    narrow = ratelimit("20/h", algorithm="token_bucket", burst=2, group=group)
    view = stack(*[slow, narrow][::order])
    assert passes(view, 60) == 2
    admitted = 0
    for _ in range(60):  # in six hours the narrow one refills 120, and the slow one 60
        clock.advance(360)
        admitted += passes(view, 2)
    assert admitted == 48 + 60


def from_query(name, group, request):
    return request.GET[name]


class FromQuery:
    def __init__(self, name):
        self.name = name

    def __call__(self, group, request):
        return request.GET[self.name]


FACTORIES = {
    "closure": lambda name: lambda group, request: request.GET[name],
    "default": lambda name: lambda group, request, name=name: request.GET[name],
    "partial": lambda name: partial(from_query, name),
    "instance": FromQuery,
}


@pytest.mark.parametrize("stack", STACKINGS.values(), ids=STACKINGS)
@pytest.mark.parametrize("by", FACTORIES.values(), ids=FACTORIES)
def test_key_functions_from_one_factory_have_a_counter_each(stack, by):
    view = stack(ratelimit("9/m", key=by("team")), ratelimit("2/m", key=by("user")))
    assert passes(view, path="/?team=7&user=1") == 2
    assert passes(view, path="/?team=9&user=7") == 2


def test_views_in_a_group_share_a_counter_though_each_has_its_own_function_from_the_factory():
    by = FACTORIES["closure"]
    minute, hour = (partial(ratelimit, rate, group="both") for rate in ("9/m", "3/h"))
    first = hour(key=by("user"))(minute(key=by("team"))(ok))
    assert passes(first, 2, path="/?team=1&user=1") == 2
    assert passes(hour(key=by("user"))(ok), path="/?user=1") == 1


def test_cost_functions_from_one_factory_have_a_counter_each():
    def costing(amount):
        return lambda group, request: amount

    assert passes(ratelimit("10/m", cost=costing(1))(ratelimit("300/m", cost=costing(100))(ok))) == 3


def test_a_decorator_that_does_not_block_leaves_an_exempt_url_exempt():
    limit("2/m")
    endpoint("health", "/api/health/", exempt=True)
    view = ratelimit(never_cache(ratelimit("9/m", block=False)(ok)))
    assert passes(view, path="/api/health/") == 5
    assert passes(view, path="/api/other/") == 2


@pytest.mark.parametrize("refund_on", ["2xx, 3xx", [200, "302"]])
def test_with_refund_on_only_failures_count(refund_on):
    view = ratelimit("2/m", refund_on=refund_on)(work)
    sent = [200, 302, 400, 200, 400, 200]
    assert [send(view, path=f"/?status={status}").status_code for status in sent] == [*sent[:-1], 429]


def test_a_limit_on_failures_and_one_on_everything_count_apart():
    view = ratelimit("3/m")(ratelimit("2/m", refund_on="2xx")(work))
    assert passes(view) == 3


@pytest.mark.parametrize(("rate", "refund_on"), [(None, "2xx"), ("1/m", "ok")])
def test_a_refund_on_that_could_do_nothing_is_an_error(rate, refund_on):
    with pytest.raises(ImproperlyConfigured, match="refund_on"):
        ratelimit(rate, refund_on=refund_on)
