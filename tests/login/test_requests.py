"""Logins whose request is missing, bare, or from an address that many share."""

import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth import authenticate
from django.http import HttpRequest
from django.test import AsyncClient, Client

from django_ratelimit_plans.login.devices import COOKIE
from tests.shortcuts import attempt

pytestmark = pytest.mark.usefixtures("store", "clock", "sam")
ALONE = ["/password/alone/", "/password/alone/?bare", "/password/alone/async/"]


def post(url, password="wrong", name="sam", ip="192.0.2.1", **extra):
    return Client().post(url, {"username": name, "password": password}, REMOTE_ADDR=ip, **extra)


@pytest.mark.parametrize("url", ALONE)
def test_the_middlewares_request_stands_in(url):
    assert [post(url).status_code for _ in range(6)] == [401] * 5 + [429]
    assert COOKIE in post(url, "right", ip="192.0.2.2").cookies


@pytest.mark.parametrize("url", ALONE)
def test_so_the_address_rule_applies(url):
    assert [post(url, name=f"n{number}").status_code for number in range(21)][-2:] == [401, 429]


@pytest.mark.parametrize("url", ALONE)
def test_under_asgi_too(url):
    send = async_to_sync(AsyncClient().post)
    assert [send(url, {"username": "sam", "password": "no"}).status_code for _ in range(6)][4:] == [401, 429]


def test_a_request_that_has_ended_stands_in_for_nothing():
    for _ in range(5):
        attempt()
    assert authenticate(username="sam", password="right")


def test_bare_requests_share_no_address():
    for number in range(25):
        authenticate(HttpRequest(), username=f"n{number}", password="wrong")
    assert authenticate(HttpRequest(), username="sam", password="right")
    for _ in range(5):
        authenticate(HttpRequest(), username="sam", password="wrong")
    assert not authenticate(HttpRequest(), username="sam", password="right")


def test_blank_names_share_no_counter():
    assert {attempt(name=" ", ip=f"203.0.113.{number}").status_code for number in range(55)} == {401}


@pytest.mark.parametrize(
    ("header", "expected"), [("X-Forwarded-For", 429), ("X-Real-IP", 429), ("X-Other", 200)]
)
def test_an_untrusted_proxy_becomes_no_known_device(header, expected):
    post("/password/", "right", ip="10.0.0.1", headers={header: "198.51.100.1"})
    for number in range(50):
        attempt(ip=f"203.0.113.{number}")
    assert post("/password/", "right", ip="10.0.0.1").status_code == expected


@pytest.mark.parametrize(("headers", "has_cookie"), [({}, False), ({"Origin": "https://example.com"}, True)])
def test_an_apis_login_gives_the_cookie_only_to_a_browser(headers, has_cookie):
    assert (COOKIE in post("/token/", "right", headers=headers).cookies) == has_cookie
