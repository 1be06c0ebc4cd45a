import pytest
from django.core import checks
from django.core.exceptions import ImproperlyConfigured

from django_ratelimit_plans import Limiter, stores
from django_ratelimit_plans.middleware import RateLimitMiddleware
from tests.project import settings as project
from tests.rules import ok

OURS, BACKENDS = project.MIDDLEWARE[-1], project.AUTHENTICATION_BACKENDS


def found():
    ours = [m for m in checks.run_checks() if (m.id or "").startswith("django_ratelimit_plans.")]
    assert all(message.hint for message in ours)
    return {message.id.partition(".")[2]: f"{message.msg} {message.hint}" for message in ours}


def test_a_sound_project_hears_only_of_its_view_that_opts_out():
    assert list(found()) == ["W005"]
    assert "tests.project.urls.opted_out" in found()["W005"]
    assert "ObtainAuthToken" not in found()["W005"]


@pytest.mark.parametrize(
    ("name", "value", "check", "cause"),
    [
        ("RATELIMIT_PLANS", {"TRUSTED_PROXY": []}, "E001", "Did you mean 'TRUSTED_PROXIES'"),
        ("RATELIMIT_PLANS", {"TRUSTED_PROXIES": ["0.0.0.0/0"]}, "E001", "choose its own"),
        ("RATELIMIT_PLANS", {"HEADERS": ["draft-7", "draft-10"]}, "E001", "choose one"),
        ("RATELIMIT_PLANS", {"SUBJECT": "no.such"}, "E001", "No module named"),
        ("RATELIMIT_PLANS", {"CACHE": "nope"}, "E001", "an alias in CACHES"),
        ("MIDDLEWARE", [OURS, *project.MIDDLEWARE[:-1]], "E003", "comes before"),
        ("REST_FRAMEWORK", {}, "E004", "PlanThrottle"),
        ("AUTHENTICATION_BACKENDS", BACKENDS[::-1], "E007", "not first"),
        ("AUTHENTICATION_BACKENDS", BACKENDS[:1], "E008", "nobody could log in"),
        ("MIDDLEWARE", project.MIDDLEWARE[:-1], "W009", "instead of answering 429"),
    ],
)
def test_each_mistake_has_its_check(settings, name, value, check, cause):
    setattr(settings, name, value)
    assert cause in found()[check]


def test_a_dotted_path_that_leads_nowhere(monkeypatch):
    monkeypatch.setattr("django_ratelimit_plans.checks.dotted_paths", {"tests.nothing"})
    assert "tests.nothing" in found()["E006"]


def test_a_cache_that_is_named_but_cannot_count_stops_the_site(settings):
    settings.CACHES = {"default": {"BACKEND": "django.core.cache.backends.dummy.DummyCache"}}
    settings.RATELIMIT_PLANS = {}
    assert stores.store_kind() == "database"
    settings.RATELIMIT_PLANS = {"CACHE": "default"}
    assert "cannot hold" in found()["E002"]
    for use in (lambda: RateLimitMiddleware(ok), lambda: Limiter("x", "1/m").hit("a")):
        with pytest.raises(ImproperlyConfigured, match="cannot hold counters"):
            use()
    settings.RATELIMIT_PLANS = {"CACHE": "default", "ENABLED": False}
    RateLimitMiddleware(ok)


@pytest.mark.parametrize(
    ("name", "value", "ours"),
    [
        ("RATELIMIT_USE_CACHE", "default", "RATELIMIT_PLANS['CACHE']"),
        ("AXES_FAILURE_LIMIT", 3, "a login rule's rate"),
        ("AXES_VERBOSE", True, "remove it"),
        ("REST_FRAMEWORK", {**project.REST_FRAMEWORK, "NUM_PROXIES": 1}, "TRUSTED_PROXIES"),
    ],
)
def test_a_setting_left_behind_is_noticed(settings, name, value, ours):
    setattr(settings, name, value)
    assert ours in found()["W010"]
