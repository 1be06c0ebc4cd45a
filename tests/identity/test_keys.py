import pytest
from django.test import Client
from rest_framework_simplejwt.tokens import AccessToken

from tests.shortcuts import limit, passed, with_token

pytestmark = pytest.mark.usefixtures("db", "clock")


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


@pytest.mark.parametrize("junk", ["," * 100_000, "a" * 100_000, "\xff\x00%", "[" * 9999], ids=range(4))
def test_oversized_and_malformed_input_is_counted_like_any_other(client, configure, junk):
    configure(TRUSTED_PROXIES=1)
    limit("1/m", per="ip+header:X-Team+get:q")
    client.cookies["ratelimit_device"] = "x:y:" + junk[-50:].replace("\x00", "")
    meta = {
        "HTTP_X_FORWARDED_FOR": junk,
        "HTTP_X_TEAM": junk,
        "HTTP_ACCEPT": junk,
        "QUERY_STRING": f"q={junk}",
    }
    assert [client.get("/api/" + "a/" * 20_000, **meta).status_code for _ in range(2)] == [404, 429]
    assert client.post("/password/", {"username": "a" * 100_000, "password": junk}, **meta).status_code == 401
