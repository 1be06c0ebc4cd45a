import pytest
from django.utils.decorators import method_decorator
from django.views import View

from django_ratelimit_plans import ratelimit
from tests.shortcuts import ok, passes, send

pytestmark = pytest.mark.usefixtures("store", "clock")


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


@pytest.mark.parametrize(("group", "second_gets"), [(None, 2), ("both", 0)])
def test_classes_that_inherit_one_dispatch(group, second_gets):
    @method_decorator(ratelimit("2/m", group=group), "dispatch")
    class Base(View):
        get = ok

    assert [passes(type(name, (Base,), {}).as_view()) for name in "AB"] == [2, second_gets]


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
