import http_sf
import pytest
from asgiref.sync import async_to_sync
from django.http import HttpResponse
from rest_framework.views import exception_handler

from django_ratelimit_plans import Subject, ratelimit, usage
from tests.shortcuts import ENTRY_POINTS, limit, ok, passes

pytestmark = pytest.mark.usefixtures("db", "clock")


def parsed(response, name, kind):
    return http_sf.parse(response[name].encode(), tltype=kind)


@pytest.mark.parametrize("path", ENTRY_POINTS)
def test_the_429(client, clock, path):
    limit("1/m", algorithm="fixed_window")
    client.get(path)
    clock.advance(18)
    response = client.get(path)
    message = "Too many requests. Retry in 42 seconds."
    detail = {"detail": message} if path == "/throttled/" else {}
    assert response.json() == {
        "error": "rate_limited",
        "message": message,
        "limit_name": "requests",
        "limit_kind": "rate",
        "retry_after": 42,
        **detail,
    }
    assert (response.status_code, response["Retry-After"], response["Cache-Control"]) == (
        429,
        "42",
        "no-store",
    )
    assert parsed(response, "RateLimit", "dictionary") == {
        "limit": (1, {}),
        "remaining": (0, {}),
        "reset": (42, {}),
    }


def test_draft_7_describes_the_nearest_limit_and_lists_each_amount_once(client):
    for name, rate in {"a": "100/h", "b": "5/m", "c": "100/d"}.items():
        limit(rate, name)
    limit("2/m", "hidden", per="global")
    limit("1/m", "trial", mode="shadow")
    response = client.get("/api/plain/")
    assert response["RateLimit"] == "limit=5, remaining=4, reset=60"
    assert sorted(amount for amount, _ in parsed(response, "RateLimit-Policy", "list")) == [5, 100]


def test_draft_10_with_the_x_headers(client, configure, clock):
    configure(HEADERS=["draft-10", "x-ratelimit"])
    limit("100/m")
    response = client.get("/api/plain/")
    assert parsed(response, "RateLimit", "list") == [("requests", {"r": 99, "t": 60})]
    assert parsed(response, "RateLimit-Policy", "list") == [("requests", {"q": 100, "w": 60})]
    assert (response["X-RateLimit-Limit"], response["X-RateLimit-Remaining"]) == ("100", "99")
    assert 60 <= int(response["X-RateLimit-Reset"]) - clock.now().timestamp() < 61


def test_draft_12(client, configure):
    configure(HEADERS=["draft-12"])
    limit("3/m")
    response = client.get("/api/plain/")
    assert response["RateLimit"] == '"requests";a=2;w=60'
    assert parsed(response, "RateLimit-Policy", "list") == [("requests", {"q": 3, "w": 60})]


def test_a_global_limit_is_not_advertised_even_as_it_refuses(client):
    limit("0/m", per="global")
    response = client.get("/api/plain/")
    assert (response.status_code, "RateLimit" in response) == (429, False)
    assert "waiting will not help" in response.json()["message"]


def test_a_browser_gets_a_page(client):
    limit("0/m")
    response = client.get("/api/plain/", headers={"Accept": "text/html,*/*;q=0.8"})
    assert [template.name for template in response.templates] == ["django_ratelimit_plans/429.html"]


@pytest.mark.parametrize("path", ENTRY_POINTS)
def test_a_response_of_the_projects_own(client, configure, clock, path):
    configure(RESPONSE="tests.project.hooks.teapot")
    limit("1/m", algorithm="fixed_window")
    client.get(path)
    response = client.get(path)
    assert (response.content, response["Retry-After"]) == (b"requests 60", "60")


def test_drfs_exception_handler_sees_the_refusal(client, monkeypatch):
    def handler(error, context):
        response = exception_handler(error, context)
        response.data = {"codes": error.get_codes()["detail"], "name": error.decision.name}
        return response

    monkeypatch.setattr("rest_framework.views.APIView.get_exception_handler", lambda self: handler)
    limit("0/m")
    assert client.get("/api/drf/").json() == {"codes": "throttled", "name": "requests"}


@pytest.mark.parametrize("server", ["wsgi", "asgi"])
@pytest.mark.parametrize("url", ["/api/plain/", "/api/async/", "/api/drf/"])
def test_the_projects_functions_may_be_async(client, async_client, configure, server, url):
    async def respond(request, decision):
        return HttpResponse(decision.name, status=429)

    async def resolve(request):
        return Subject("org:1")

    configure(RESPONSE=respond, SUBJECT=resolve)
    limit("1/m")
    get = client.get if server == "wsgi" else async_to_sync(async_client.get)
    assert get(url).status_code == 200
    assert get(url).content == b"requests"
    assert usage("org:1")[0].used == 1


def test_a_decorators_functions_may_be_async():
    def giving(value):
        async def function(group, request):
            return value

        return function

    assert passes(ratelimit(rate=giving("6/m"), key=giving("a"), cost=giving(2))(ok)) == 3


@pytest.mark.parametrize(("rate", "policy"), [("9/m", "9;w=60"), ("unlimited", None)])
def test_draft_7_leaves_a_concurrency_cap_out_of_the_policy(client, rate, policy):
    limit("2/m", "slots", algorithm="concurrency")
    limit(rate)
    assert client.get("/api/plain/").headers.get("RateLimit-Policy") == policy
