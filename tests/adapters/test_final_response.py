"""Django's own middlewares, where they replace the response that ours has seen."""

import pytest
from asgiref.sync import async_to_sync
from django.apps import apps
from django.conf.urls.i18n import i18n_patterns
from django.contrib.auth.models import UserManager
from django.core.handlers.base import BaseHandler
from django.http import HttpResponse, HttpResponseRedirect, StreamingHttpResponse
from django.urls import path

from tests.shortcuts import endpoint, limit, ok, passed, statuses

pytestmark = [pytest.mark.usefixtures("store", "clock"), pytest.mark.urls(__name__)]
TAG = {"ETag": '"one"'}
urlpatterns = [
    path("api/tagged/", lambda request: HttpResponse("ok", headers=TAG)),
    path("api/stream/", lambda request: StreamingHttpResponse([b"ok"], headers=TAG)),
    path("api/plain/", ok),
    path("api/coupon/", lambda request: HttpResponse(status=404)),
    *i18n_patterns(path("api/translated/", ok)),
]


def moved(get_response):
    """Does what the middlewares of flatpages and redirects do."""

    def middleware(request):
        response = get_response(request)
        return HttpResponseRedirect("/api/plain/") if response.status_code == 404 else response

    return middleware


def by_host(get_response):
    def middleware(request):
        request.urlconf = __name__
        return get_response(request)

    return middleware


WITHOUT_LANGUAGES = type("Root", (), {"urlpatterns": [path("api/plain/", ok)]})


@pytest.fixture
def conditional(settings):
    settings.MIDDLEWARE = ["django.middleware.http.ConditionalGetMiddleware", *settings.MIDDLEWARE]


@pytest.mark.parametrize("server", ["wsgi", "asgi"])
@pytest.mark.parametrize(("refund_on", "expected"), [("304", [304] * 3), ("5xx", [304, 304, 429])])
def test_a_304_earns_its_refund(conditional, client, async_client, server, refund_on, expected):
    get = client.get if server == "wsgi" else async_to_sync(async_client.get)
    limit("2/m", refund_on=refund_on)
    assert [get("/api/tagged/", headers={"If-None-Match": '"one"'}).status_code for _ in range(3)] == expected


def test_a_304_says_what_is_left(conditional, client):
    limit("2/m", refund_on="304")
    client.get("/api/tagged/")
    assert "remaining=1" in client.get("/api/tagged/", headers={"If-None-Match": '"one"'})["RateLimit"]


def test_a_stream_that_is_never_sent_frees_its_slot(conditional, client):
    limit("1/m", algorithm="concurrency")
    responses = [client.get("/api/stream/", headers={"If-None-Match": '"one"'}) for _ in range(3)]
    assert [response.status_code for response in responses] == [304] * 3


@pytest.mark.parametrize("url", ["/api/plain", "/api/translated/", "/api/translated", "/en/api/translated"])
def test_a_call_that_is_redirected_counts_once(client, url):
    limit("3/m")
    assert passed(client, url, 5, follow=True) == 3


def test_a_404_that_becomes_a_redirect_counts_once(client, settings):
    settings.MIDDLEWARE = [f"{__name__}.moved", *settings.MIDDLEWARE]
    limit("3/m")
    assert passed(client, "/api/old/", 5, follow=True) == 3


def test_a_views_own_404_counts_even_if_it_becomes_a_redirect(client, settings):
    settings.MIDDLEWARE = [f"{__name__}.moved", *settings.MIDDLEWARE]
    limit("2/m")
    assert statuses(client, "/api/coupon/", 3) == [302, 302, 429]


def test_the_handler_is_patched_only_once():
    patched = BaseHandler.get_response, UserManager.with_perm
    apps.get_app_config("django_ratelimit_plans").ready()
    assert patched == (BaseHandler.get_response, UserManager.with_perm)


def test_a_404_that_stays_one_counts(client):
    limit("2/m")
    assert statuses(client, "/api/old/", 3) == [404, 404, 429]


def test_a_hosts_own_urlconf_may_have_language_prefixes(client, settings):
    settings.ROOT_URLCONF = WITHOUT_LANGUAGES
    settings.MIDDLEWARE = [f"{__name__}.by_host", *settings.MIDDLEWARE]
    limit("2/m", on=endpoint(paths="/api/*"))
    assert statuses(client, "/en/api/translated/", 3) == [200, 200, 429]
