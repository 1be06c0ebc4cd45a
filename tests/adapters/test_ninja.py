import pytest
from asgiref.sync import async_to_sync
from django.core.exceptions import ImproperlyConfigured

from django_ratelimit_plans import set_plan, usage
from django_ratelimit_plans.models import Violation
from tests.shortcuts import endpoint, limit, passed, statuses

pytestmark = pytest.mark.usefixtures("db", "clock")


@pytest.mark.parametrize("url", ["/ninja/sync/", "/ninja/async/"])
@pytest.mark.parametrize("paths", ["/ninja/*", "/api/*"])
@pytest.mark.parametrize("server", ["wsgi", "asgi"])
def test_ninja_has_the_same_identity_plans_headers_and_log(sam, client, async_client, url, paths, server):
    get = client.get if server == "wsgi" else async_to_sync(async_client.get)
    endpoint(paths=paths)
    limit("1/m", of="anonymous")
    limit("2/m", of="pro")
    set_plan(sam, "pro")
    responses = [get(url, headers={"X-Name": "sam"}) for _ in range(3)]
    assert [response.status_code for response in responses] == [200, 200, 429]
    assert responses[0]["RateLimit"] == "limit=2, remaining=1, reset=60"
    assert responses[2].json()["retry_after"] == int(responses[2]["Retry-After"])
    assert Violation.objects.get().label == "sam"
    assert [get(url).status_code for _ in range(2)] == [401, 429]


def test_ninjas_throttle_says_that_it_needs_the_middleware(sam, client, settings):
    settings.MIDDLEWARE = settings.MIDDLEWARE[:-1]
    with pytest.raises(ImproperlyConfigured, match="RateLimitMiddleware"):
        client.get("/ninja/sync/", headers={"X-Name": "sam"})


def test_operations_under_decorate_view_count_apart(sam, client):
    def status(name):
        return client.get(f"/ninja/decorated/{name}/", headers={"X-Name": "sam"}).status_code

    assert [status("a"), status("a"), status("b")] == [200, 429, 200]


@pytest.mark.parametrize("url", ["/ninja/notes/sync/", "/ninja/notes/async/"])
@pytest.mark.parametrize("has_middleware", [True, False])
def test_a_decorated_operation_takes_a_schema_and_counts_by_user(
    sam, admin_user, client, settings, url, has_middleware
):
    settings.MIDDLEWARE = settings.MIDDLEWARE if has_middleware else settings.MIDDLEWARE[:-1]
    for name in ("sam", "admin"):
        responses = [
            client.post(url, {"text": "hello"}, "application/json", headers={"X-Name": name})
            for _ in range(3)
        ]
        assert [response.status_code for response in responses] == [200, 200, 429]
        assert responses[0].json() == "hello"


def test_an_operation_without_the_throttle_is_decided_after_authentication_too(sam, client):
    endpoint(paths="/ninja/*")
    limit("1/m", of="anonymous")
    limit("3/m", of="free")
    assert passed(client, "/ninja/unthrottled/", 5, headers={"X-Name": "sam"}) == 3
    assert statuses(client, "/ninja/unthrottled/", 2) == [401, 429]


def test_what_its_own_throttle_refuses_costs_nothing(client):
    limit("1/m", on=endpoint(paths="/ninja/*"), per="ip")
    assert statuses(client, "/ninja/closed/", 2) == [429, 429]
    assert usage("127.0.0.1")[0].used == 0
