import pytest
from asgiref.sync import async_to_sync, iscoroutinefunction
from django.contrib.auth.models import AnonymousUser
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpResponse
from django.test import RequestFactory
from django.utils.decorators import method_decorator
from django.views import View
from django.views.decorators.cache import never_cache
from rest_framework.authtoken.models import Token
from rest_framework.decorators import api_view
from rest_framework.response import Response
from rest_framework.views import APIView

from django_ratelimit_plans import ratelimit, usage
from django_ratelimit_plans.limiter import admission

from .rules import endpoint, limit, ok

pytestmark = pytest.mark.usefixtures("store", "clock")


def send(view, method="GET", path="/", **extra):
    request = RequestFactory().generic(method, path, **extra)
    request.user = AnonymousUser()
    return (async_to_sync(view) if iscoroutinefunction(view) else view)(request)


def passes(view, count=5, **options):
    return sum(send(view, **options).status_code == 200 for _ in range(count))


def shapes(limited):
    async def coroutine(request):
        return ok(request)

    class Plain(View):
        def get(self, request):
            return ok(request)

    class Async(View):
        async def get(self, request):
            return ok(request)

    def subclass(base, **members):
        return type("Sub", (base,), members)

    return {
        "function": lambda: limited(ok),
        "async": lambda: limited(coroutine),
        "class": lambda: limited(Plain).as_view(),
        "async class": lambda: limited(Async).as_view(),
        "as_view": lambda: limited(Plain.as_view()),
        "async as_view": lambda: limited(Async.as_view()),
        "method": lambda: subclass(View, get=limited(Plain.get)).as_view(),
        "async method": lambda: subclass(View, get=limited(Async.get)).as_view(),
        "method_decorator": lambda: method_decorator(limited, "dispatch")(Plain).as_view(),
        "async method_decorator": lambda: method_decorator(limited, "get")(Async).as_view(),
    }


@pytest.mark.parametrize("shape", shapes(None))
def test_every_shape_of_view(shape):
    view = shapes(ratelimit("2/m"))[shape]()
    assert send(view)["RateLimit"] == "limit=2, remaining=1, reset=60"
    assert [send(view).status_code for _ in range(2)] == [200, 429]


@pytest.mark.parametrize("place", ["class", "handler", "around api_view", "inside api_view"])
@pytest.mark.parametrize("throttles", [APIView.throttle_classes, []], ids=["throttle", "no throttle"])
def test_under_drf_it_decides_after_authentication(sam, admin_user, place, throttles):
    limited = ratelimit("2/m")

    class Plain(APIView):
        throttle_classes = throttles

        def get(self, request):
            return Response()

    def function(request):
        return Response()

    function.throttle_classes = throttles
    view = {
        "class": lambda: limited(Plain).as_view(),
        "handler": lambda: type("Sub", (Plain,), {"get": limited(Plain.get)}).as_view(),
        "around api_view": lambda: limited(api_view()(function)),
        "inside api_view": lambda: api_view()(limited(function)),
    }[place]()
    for user in (sam, admin_user):
        assert passes(view, HTTP_AUTHORIZATION=f"Token {Token.objects.create(user=user)}") == 2


@pytest.mark.parametrize(("group", "second_gets"), [(None, 2), ("both", 0)])
def test_classes_that_inherit_one_dispatch(group, second_gets):
    @method_decorator(ratelimit("2/m", group=group), "dispatch")
    class Base(View):
        get = ok

    assert [passes(type(name, (Base,), {}).as_view()) for name in "AB"] == [2, second_gets]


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


def test_callables_and_dotted_paths():
    view = ratelimit(
        rate="tests.project.hooks.two_a_minute", key=lambda group, request: request.GET.get("k")
    )(ok)
    assert [passes(view, path=path) for path in ("/?k=a", "/?k=b", "/?k=a&free")] == [2, 2, 5]
    assert passes(ratelimit("10/m", cost=lambda group, request: 4)(ok)) == 2


def test_a_group_takes_the_limits_stored_on_its_endpoint():
    limit("3/m", on=endpoint("export", ""))
    assert passes(ratelimit(group="export")(ok)) == 3


def test_throttle_scope_names_an_endpoint():
    limit("3/m", on=endpoint("uploads", ""))
    assert passes(type("Upload", (APIView,), {"throttle_scope": "uploads", "get": ok}).as_view()) == 3


@pytest.mark.parametrize("algorithm", ["sliding_window", "token_bucket", "leaky_bucket", "concurrency"])
def test_a_view_that_raises_ran_once(algorithm):
    ran = []

    @ratelimit("5/s", algorithm=algorithm)
    def view(request):
        ran.append(1)
        raise KeyError

    with pytest.raises(KeyError):
        send(view)
    assert ran == [1]


def test_a_leaky_bucket_delays_views_for_at_most_five_seconds(monkeypatch):
    slept = []
    monkeypatch.setattr(admission.time, "sleep", slept.append)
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
    assert told == ["tests.rules.ok"]


def test_a_drf_handler_that_returns_nothing_frees_its_slot():
    limit("1/h", algorithm="concurrency")
    for _ in range(2):
        with pytest.raises(AssertionError, match="Expected a `Response`"):
            send(api_view()(lambda request: None))
