"""Nothing that belongs to one caller is stored in a shared cache."""

import base64
import pickle
from itertools import count

import pytest
from django.core.cache import cache
from django.http import HttpResponse
from django.template import engines
from django.template.response import TemplateResponse
from django.test import Client
from django.urls import path
from django.views.decorators.cache import cache_control, cache_page, never_cache
from django.views.decorators.vary import vary_on_cookie
from rest_framework.decorators import api_view
from rest_framework.response import Response

from django_ratelimit_plans import ratelimit
from django_ratelimit_plans.login.devices import COOKIE
from tests.shortcuts import limit

pytestmark = [pytest.mark.usefixtures("sam", "clock"), pytest.mark.urls(__name__)]
BASIC = {"Origin": "null", "Authorization": "Basic " + base64.b64encode(b"sam:right").decode()}
numbers = count()


def plain(request):
    return HttpResponse(next(numbers))


def lazy(request):
    return TemplateResponse(request, engines["django"].from_string(str(next(numbers))))


@api_view()
def drf(request):
    return Response(next(numbers))


VIEWS = {
    "plain": plain,
    "drf": drf,
    "varying": vary_on_cookie(drf),
    "cache-outside": cache_page(60)(ratelimit(plain)),
    "cache-inside": ratelimit(cache_page(60)(lazy)),
    "cached-drf": cache_page(60)(drf),
    "public": cache_control(public=True)(drf),
    "s-maxage": cache_control(s_maxage=60)(drf),
    "private": never_cache(drf),
}
urlpatterns = [path(f"api/{name}/", view) for name, view in VIEWS.items()]


@pytest.fixture(autouse=True)
def _limited(db, configure):
    cache.clear()
    configure(HEADERS=["draft-7", "x-ratelimit"])
    limit("9/m")


def ours(response):
    return [name for name in (*response.headers, *response.cookies) if "ratelimit" in name.lower()]


def owner_and_stranger(name):
    owner = Client().get(f"/api/{name}/", headers=BASIC)
    # Recent Django varies its cache on Authorization, so the other client sends the same one.
    stranger = Client().get(f"/api/{name}/", headers=BASIC, REMOTE_ADDR="192.0.2.9")
    assert owner["RateLimit"] == "limit=9, remaining=8, reset=60"
    assert stranger.content == owner.content, "The page was not cached."
    return owner, stranger


@pytest.mark.parametrize("name", ["plain", "drf", "varying"])
def test_the_site_wide_cache(settings, name):
    settings.MIDDLEWARE = [
        "django.middleware.cache.UpdateCacheMiddleware",
        *settings.MIDDLEWARE,
        "django.middleware.cache.FetchFromCacheMiddleware",
    ]
    assert not ours(owner_and_stranger(name)[1])


@pytest.mark.parametrize("name", ["cache-outside", "cached-drf"])
def test_cache_page_around_the_only_entry_point(settings, name):
    settings.MIDDLEWARE = settings.MIDDLEWARE[:-1]
    assert not ours(owner_and_stranger(name)[1])


def test_a_page_that_is_cached_once_it_has_been_rendered(settings):
    settings.MIDDLEWARE = settings.MIDDLEWARE[:-1]
    owner_and_stranger("cache-inside")
    stored = b"".join(cache._cache.values())
    assert b"text/html" in stored
    assert b"ratelimit" not in stored.lower()


def test_a_response_that_the_project_caches_itself(client):
    response = client.get("/api/plain/")
    assert b"ratelimit" not in pickle.dumps(response.headers).lower()
    assert pickle.loads(pickle.dumps(response.headers))["Content-Type"] == response["Content-Type"]
    assert "RateLimit" in response


@pytest.mark.parametrize("name", ["public", "s-maxage"])
def test_a_response_for_a_cdn_carries_nothing_of_ours(client, name):
    assert not ours(client.get(f"/api/{name}/", headers=BASIC))


def test_a_private_response_carries_it_all(client):
    assert {"RateLimit", COOKIE} <= set(ours(client.get("/api/private/", headers=BASIC)))
