"""Each undocumented name or behaviour of Django, DRF and Ninja that the app relies on."""

import inspect
import weakref
from contextlib import suppress

import pytest
from django.core.cache import caches
from django.db import connection, transaction
from django.http import HttpResponse
from django.test import utils
from django.urls import resolve
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.views import APIView

from django_ratelimit_plans import isolation
from django_ratelimit_plans.adapters import frameworks, ninja
from django_ratelimit_plans.identity.requests import django_request
from tests.project import ninja_api
from tests.shortcuts import ok


def test_drfs_request_wraps_djangos(rf):
    request = rf.get("/")
    assert django_request(Request(request)) is request


def test_drfs_request_knows_its_view(rf):
    assert frameworks.is_in_drf_view(APIView().initialize_request(rf.get("/")))


def test_as_view_keeps_its_class_and_arguments():
    assert frameworks.always_runs_plan_throttle(APIView.as_view())
    assert not frameworks.always_runs_plan_throttle(APIView.as_view(throttle_classes=[]))


def test_api_view_keeps_its_function():
    assert frameworks.function_of(api_view()(ok).cls.get) is ok


@pytest.mark.parametrize("name", ["check_throttles", "finalize_response", "raise_uncaught_exception"])
def test_a_drf_view_calls_the_methods_that_are_patched(rf, name):
    def fail(*arguments):
        raise LookupError(name)

    def get(view, request):
        return 1 / 0 if name == "raise_uncaught_exception" else ok(request)

    with pytest.raises(LookupError, match=name):
        type("View", (APIView,), {name: fail, "get": get, "throttle_classes": []}).as_view()(rf.get("/"))


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_a_ninja_view_leads_to_its_operation(kind):
    view = resolve(f"/ninja/{kind}/").func
    assert frameworks.is_ninja_view(view)
    operation = ninja.operation_of(view, "GET")
    assert operation.view_func is getattr(ninja_api, f"{kind}_operation")
    assert ninja.groups_of(operation) == ("default",)
    assert inspect.iscoroutinefunction(type(operation)._run_checks) == operation.is_async == (kind == "async")


def test_a_response_keeps_its_headers_by_their_lower_case_names():
    assert HttpResponse(headers={"X-A": "b"}).headers._store["x-a"] == ("X-A", "b")


def test_djangos_redis_backend_has_a_client(redis, settings):
    settings.CACHES = redis.caches("django.core.cache.backends.redis.RedisCache")
    assert caches["default"]._cache.get_client(write=True).ping()


def test_djangos_test_environment_leaves_a_trace(monkeypatch):
    assert isolation._django_runner_is_active()
    monkeypatch.delattr(utils._TestState, "saved_data")
    assert not isolation._django_runner_is_active()


@pytest.mark.parametrize("ending", ["commit", "rollback"])
def test_a_transaction_holds_its_commit_hooks_until_it_ends(db, ending):
    with suppress(KeyError), transaction.atomic():
        assert connection.in_atomic_block
        assert len(connection.atomic_blocks) == 1
        transaction.on_commit(hook := lambda: None)
        held = weakref.ref(hook)
        del hook
        assert held()
        if ending == "rollback":
            raise KeyError
    assert held() is None
