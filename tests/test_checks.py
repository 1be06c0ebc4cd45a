import pytest
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.db import connection

from django_ratelimit_plans import Limiter, stores
from django_ratelimit_plans.middleware import RateLimitMiddleware
from django_ratelimit_plans.stores.database.connections import side_file
from tests.project import settings as project
from tests.shortcuts import ok

OURS, BACKENDS = project.MIDDLEWARE[-1], project.AUTHENTICATION_BACKENDS


def found(**options):
    ours = [
        m
        for m in checks.run_checks(databases=[], **options)
        if (m.id or "").startswith("django_ratelimit_plans.")
    ]
    assert all(message.hint for message in ours)
    return {message.id.partition(".")[2]: f"{message.msg} {message.hint}" for message in ours}


def test_a_sound_project_hears_nothing():
    assert not found()


def test_a_project_may_keep_throttles_of_its_own(settings):
    settings.REST_FRAMEWORK = {"DEFAULT_THROTTLE_CLASSES": ["rest_framework.throttling.AnonRateThrottle"]}
    assert not found()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("RATELIMIT_PLANS", {"TRUSTED_PROXIES": []}),
        ("RATELIMIT_PLANS", {"TRUSTED_PROXIES": 0}),
    ],
)
def test_a_deployment_must_say_whether_it_has_a_proxy(db, settings, name, value):
    assert list(found(include_deployment_checks=True)) == ["E012"]
    setattr(settings, name, value)
    assert not found(include_deployment_checks=True)


@pytest.mark.parametrize("sign", ["SECURE_PROXY_SSL_HEADER", "USE_X_FORWARDED_HOST"])
def test_a_proxy_that_django_knows_of_must_be_named_outside_debug_and_tests(
    settings, configure, monkeypatch, sign
):
    setattr(settings, sign, ("HTTP_X_FORWARDED_PROTO", "https"))
    assert not found()
    monkeypatch.delattr("django.core.mail.outbox")
    assert '"TRUSTED_PROXIES": 1' in found()["E012"]
    settings.DEBUG = True
    assert not found()
    settings.DEBUG = False
    configure(TRUSTED_PROXIES=1)
    assert not found()


def test_a_database_that_cannot_record_usage(monkeypatch):
    """As Oracle's backend has it."""
    monkeypatch.setattr(connection.features, "supports_update_conflicts", False)
    assert "cannot be recorded" in found()["E014"]


def test_a_deployment_tries_the_database_store_too(database, configure, monkeypatch):
    configure(TRUSTED_PROXIES=[])
    assert not found(include_deployment_checks=True)
    with monkeypatch.context() as patched:
        patched.setattr("django_ratelimit_plans.stores.database.store.COUNTERS", "missing")
        assert "The database cannot count" in found(include_deployment_checks=True)["W013"]


@pytest.mark.skipif(connection.vendor != "sqlite", reason="Only SQLite has a side file.")
def test_a_side_file_that_is_another_users(database, monkeypatch):
    stores.get_store().check()
    monkeypatch.setattr(
        "os.access", lambda path, mode: not str(path).endswith("-ratelimit")
    )  # root may anything
    assert "-ratelimit, so each worker would count alone" in found()["W013"]


@pytest.mark.parametrize(
    "name", ["/a b/db", "file:/a%20b/db?mode=rwc", "file:///a%20b/db", "file://localhost/a%20b/db"]
)
def test_the_side_file_is_beside_the_database(name):
    assert side_file(name) == "/a b/db-ratelimit"


def test_a_deployment_hears_what_its_redis_user_may_not_do(own_redis, configure):
    configure(TRUSTED_PROXIES=[])
    assert not found(include_deployment_checks=True)
    own_redis.client.execute_command("ACL", "SETUSER", "default", "-time")
    assert "TIME" in found(include_deployment_checks=True)["W013"].upper()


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


def test_a_cache_that_is_named_but_cannot_count_stops_the_site(db, settings):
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
