"""The request path works without its features, and tells each of them what it has promised."""

from types import SimpleNamespace

import pytest
from django.http import HttpResponse
from django.urls import path

from django_ratelimit_plans import block, ratelimit
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.limiter import hooks
from django_ratelimit_plans.models import KnownSubject, LimitTraffic
from tests.shortcuts import limit, logged_in, statuses

pytestmark = pytest.mark.usefixtures("db", "clock")


@ratelimit
def leave(request):
    request.user.delete()
    return HttpResponse()


urlpatterns = [path("api/leave/", leave)]


@pytest.mark.parametrize("has_features", [True, False])
def test_limits_hold_without_gates_and_observers(sam, client, monkeypatch, has_features):
    if not has_features:
        monkeypatch.setattr(hooks, "gate_for", lambda book: None)
        monkeypatch.setattr(hooks, "status_counter", SimpleNamespace(may_count=lambda state, status: False))
        monkeypatch.setattr(hooks, "observers", [])
    limit("2/m")
    block("127.0.0.1")
    assert statuses(client, "/api/plain/", 1) == [403 if has_features else 200]
    assert statuses(logged_in(sam, REMOTE_ADDR="192.0.2.1"), "/api/plain/", 3) == [200, 200, 429]
    writer.stop()
    assert (KnownSubject.objects.exists(), LimitTraffic.objects.exists()) == (has_features, has_features)


@pytest.mark.parametrize("url", ["/api/plain/", "/api/all-three/", "/api/async/"])
def test_an_observer_is_told_once_of_each_request(client, monkeypatch, url):
    told = []
    monkeypatch.setattr(hooks, "observers", [lambda state: told.append(state.refusal is None)])
    limit("2/m")
    statuses(client, url, 3)
    assert told == [True, True, False]


@pytest.mark.urls(__name__)
def test_the_request_that_deletes_an_account_does_not_bring_its_name_back(sam):
    limit("2/m")
    assert logged_in(sam).get("/api/leave/").status_code == 200
    writer.stop()
    assert not KnownSubject.objects.exists()
