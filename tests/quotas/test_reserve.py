import asyncio
import pickle
from contextlib import suppress

import pytest
from asgiref.sync import async_to_sync
from django.http import HttpResponse
from django.urls import path
from ninja import NinjaAPI
from rest_framework.decorators import api_view

from django_ratelimit_plans import LimitExceeded, block, charge, grant, ratelimit, reserve, set_plan, usage
from django_ratelimit_plans.core.specs import ALGORITHMS
from django_ratelimit_plans.models import Violation
from tests.shortcuts import edit, endpoint, limit

pytestmark = pytest.mark.usefixtures("store", "clock")


def used(who="org:1", name="tokens"):
    return next(item.used for item in usage(who) if item.name == name)


def spend(request):
    with reserve(request, "tokens", 60):
        return HttpResponse()


async def aspend(request):
    async with reserve(request, "tokens", 60):
        return HttpResponse()


ninja = NinjaAPI(urls_namespace="reserving")
ninja.get("/")(spend)
urlpatterns = [
    path("api/plain/", spend),
    path("api/async/", aspend),
    path("api/decorated/", ratelimit(spend)),
    path("api/decorated-async/", ratelimit(aspend)),
    path("api/drf/", api_view()(spend)),
    path("api/ninja/", ninja.urls),
]


@pytest.mark.parametrize("algorithm", sorted(ALGORITHMS.keys() - {"concurrency", "leaky_bucket"}))
@pytest.mark.parametrize(("actual", "kept"), [(None, 60), (0, 0), (25, 25), (80, 80), (KeyError, 0)])
def test_what_is_kept(algorithm, actual, kept):
    limit("100/d", "tokens", algorithm=algorithm)
    with suppress(KeyError), reserve("org:1", "tokens", 60) as reservation:
        assert used() == 60
        if actual is KeyError:
            raise KeyError
        if actual is not None:
            reservation.settle(actual)
    assert used() == kept


def test_an_exception_after_settling_gives_nothing_back_and_it_settles_once():
    limit("100/month", "tokens")
    with pytest.raises(ValueError, match="settled"), reserve("org:1", "tokens", 60) as reservation:  # noqa: PT012
        reservation.settle(10)
        reservation.settle(20)
    assert used() == 10


def test_one_token_left_admits_no_large_call_and_the_refusal_is_logged(sam):
    limit("100/month", "tokens", of="free")
    limit("900/month", "tokens", of="pro")
    charge(sam, "tokens", 99)
    with pytest.raises(LimitExceeded) as caught, reserve(sam, "tokens", 50):
        pytest.fail("It was admitted.")
    assert pickle.loads(pickle.dumps(caught.value)).decision.remaining == 1
    assert Violation.objects.values_list("label", "route").get() == ("sam", "")
    set_plan(sam, "pro")
    with reserve(sam, "tokens", 50):
        assert used(sam) == 149


def test_a_member_spends_the_pool_and_a_blocked_customer_nothing(sam, configure):
    configure(SUBJECT="tests.project.hooks.organisation")
    limit("100/month", "tokens")
    edit(sam, last_name="1")
    with reserve(sam, "tokens", 5):
        assert used("org:1") == 5
    block("org:1")
    with pytest.raises(LimitExceeded, match="blocked"), reserve(sam, "tokens", 5):
        pytest.fail("It was admitted.")


def test_a_limit_that_needs_a_request_says_so():
    limit("100/month", "tokens", per="header:X-Team")
    with pytest.raises(ValueError, match="needs a request"):
        charge("org:1", "tokens", 1)


def test_it_holds_a_slot():
    limit("1/h", "tokens", algorithm="concurrency")
    for _ in range(2):
        with reserve("org:1", "tokens") as reservation:
            reservation.settle(1)
            with pytest.raises(LimitExceeded), reserve("org:1", "tokens"):
                pytest.fail("It was admitted.")


def test_a_cancelled_task_gives_it_back():
    limit("0/month", "tokens")
    grant("org:1", "tokens", 100)

    async def work(started):
        async with reserve("org:1", "tokens", 60):
            started.set()
            await asyncio.Event().wait()

    async def cancel():
        task = asyncio.create_task(work(started := asyncio.Event()))
        await started.wait()
        task.cancel()
        await asyncio.wait([task])

    async_to_sync(cancel)()
    assert usage("org:1")[0].credits == 100


@pytest.mark.urls(__name__)
@pytest.mark.parametrize(
    ("name", "has_middleware"),
    [
        *((name, True) for name in ("plain", "async", "decorated", "drf", "ninja")),
        *((name, False) for name in ("decorated", "decorated-async", "drf")),
    ],
)
def test_in_a_guarded_view_it_is_the_usual_429(client, settings, name, has_middleware):
    settings.DEBUG = True  # under which Ninja makes a 500 of any exception
    settings.MIDDLEWARE = settings.MIDDLEWARE if has_middleware else settings.MIDDLEWARE[:-1]
    limit("9/m")
    limit("100/month", "tokens", on=endpoint("tokens", ""), counts="charges")
    assert client.get(f"/api/{name}/").status_code == 200
    response = client.get(f"/api/{name}/")
    assert (response.status_code, response.json()["limit_name"]) == (429, "tokens")
    assert int(response["Retry-After"]) == response.json()["retry_after"]
    assert response["RateLimit"].startswith("limit=100, remaining=40,")
    assert (used("127.0.0.1", "requests"), used("127.0.0.1")) == (1, 60)
