"""Which requests a limit covers, and what it counts them by."""

import pytest
from django.core.exceptions import ValidationError
from django.test import Client
from hypothesis import given
from hypothesis import strategies as st
from rest_framework_simplejwt.tokens import AccessToken

from django_ratelimit_plans.models import Endpoint
from django_ratelimit_plans.policy.endpoints import Matcher

from .rules import endpoint, limit, passed, statuses, with_token

pytestmark = pytest.mark.usefixtures("db", "clock")


@pytest.mark.parametrize(
    "covering", [{"paths": "/api/drf/"}, {"paths": "/api/drf"}, {"paths": "", "views": "drf"}]
)
def test_every_spelling_of_a_view_shares_a_counter(client, covering):
    limit("3/m", on=endpoint("search", methods="get", **covering))
    sent = [
        client.get("/api/drf/?x=1"),
        client.head("/api/drf/"),
        client.get("/api/drf.json"),
        client.get("/api/drf/"),
    ]
    assert [response.status_code for response in sent] == [200, 200, 200, 429]
    assert client.post("/api/drf/").status_code == 200


def test_a_language_prefix_is_the_same_endpoint(client):
    limit("2/m", on=endpoint("search", "/search/"))
    assert [client.get(f"/{code}/search/").status_code for code in ("en", "ko", "de")] == [200, 200, 429]


def test_a_request_belongs_to_every_endpoint_that_matches(client):
    limit("3/m")
    limit("1/m", "items", on=endpoint("items", "*/items/*"))
    assert [passed(client, path, 5) for path in ("/api/items/1/", "/api/plain/", "/free/")] == [1, 2, 5]


def test_a_redirect_to_the_slash_is_not_charged_and_a_dead_end_is(client):
    limit("2/m")
    assert statuses(client, "/api/plain", 3) == [301] * 3
    assert statuses(client, "/api/nowhere/", 3) == [404, 404, 429]


@pytest.mark.parametrize("paths", ["api/*", r"^/api/.*$", "/api/<int:pk>/", "/a/, /b/", "/search?q=1"])
def test_what_is_not_a_glob_is_refused(paths):
    with pytest.raises(ValidationError, match="is not a path"):
        endpoint("bad", paths)


@given(st.text())
def test_any_path_under_a_glob_matches_it(rest):
    matcher = Matcher([Endpoint(slug="api", paths="/api/*"), Endpoint(slug="other", paths="/b/*a*a*a*c")])
    assert matcher.match("GET", f"/api/{rest}") == {"api"}


@pytest.mark.parametrize(
    ("per", "same", "different"),
    [
        (
            "header:X-Team",
            [{"HTTP_X_TEAM": "a"}, {"HTTP_X_TEAM": "a", "REMOTE_ADDR": "192.0.2.9"}],
            {"HTTP_X_TEAM": "b"},
        ),
        ("header:X-Team", [{}, {"HTTP_X_TEAM": " "}], {"REMOTE_ADDR": "192.0.2.9"}),
        ("header:X-Team", [{}, {}], {"HTTP_X_TEAM": "ip:127.0.0.1"}),
        ("get:q", [{"data": {"q": "a"}}, {"data": {"q": "a", "x": "1"}}], {"data": {"q": "b"}}),
        ("get:a+get:b", [{"data": {"a": "x", "b": "yz"}}] * 2, {"data": {"a": "xy", "b": "z"}}),
        ("url:pk", [{"path": "/api/items/1/"}] * 2, {"path": "/api/items/2/"}),
        ("ip+view", [{"path": "/api/items/1/"}, {"path": "/api/items/2/"}], {}),
        ("user", [{}, {}], {"REMOTE_ADDR": "192.0.2.9"}),
    ],
)
def test_keys(client, per, same, different):
    limit("1/m", per=per)
    sent = [client.get(**{"path": "/api/plain/", **each}) for each in [*same, different]]
    assert [response.status_code for response in sent] == [200, 429, 200]


@pytest.mark.parametrize("path", ["/api/plain/", "/api/drf/"])
def test_a_posted_key_is_one_in_any_case_and_encoding(client, path):
    limit("2/m", per="post:email")
    assert client.post(path, {"email": "Sam@Example.com "}).status_code == 200
    assert client.post(path, "email=sam@example.com", "application/x-www-form-urlencoded").status_code == 200
    assert client.post(path, {"email": "SAM@example.com"}, "application/json").status_code == 429
    assert client.post(path, {"email": "kim@example.com"}).status_code == 200


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (b"{", "application/json"),
        (b"[" * 100_000, "application/json"),
        (b"\xff", "application/json; charset=hex"),
        (b"x", "multipart/form-data"),
        (b"a" * 3_000_000, "text/plain"),
    ],
    ids=["cut", "deep", "charset", "no boundary", "huge"],
)
def test_a_body_that_cannot_be_read_counts_by_address(client, body, kind):
    limit("1/m", per="post:email")
    sent = [client.generic("POST", "/api/plain/", body, CONTENT_TYPE=kind) for _ in range(2)]
    assert [response.status_code for response in sent] == [200, 429]


def test_a_stored_token_is_an_api_key_and_new_jwts_are_one_user(sam):
    limit("1/m", per="api_key")
    assert passed(with_token(sam), "/api/drf/", 2) == 1
    minted = [Client(headers={"Authorization": f"Bearer {AccessToken.for_user(sam)}"}) for _ in range(2)]
    assert [client.get("/api/drf/").status_code for client in minted] == [200, 429]


@pytest.mark.parametrize(
    ("fields", "blamed"),
    [
        ({"rate": "5/banana"}, "rate"),
        ({"per": "os.system"}, "per"),
        ({"burst": 5}, "burst"),
        ({"rate": "5/month", "algorithm": "fixed_window"}, "algorithm"),
        ({"refund_on": "oops"}, "refund_on"),
        ({"name": "taken"}, "name"),
        ({"name": "taken", "of": "pro", "per": "ip"}, "per"),
    ],
)
def test_a_bad_limit_is_refused_at_its_field(fields, blamed):
    limit("1/m", "taken")
    with pytest.raises(ValidationError) as caught:
        limit(**{"rate": "1/m", **fields})
    assert list(caught.value.message_dict) == [blamed]
