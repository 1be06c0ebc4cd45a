import os
import shutil
from contextlib import ExitStack

import pytest
from django.conf import settings as django_settings
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings

from django_ratelimit_plans import stores, testing
from django_ratelimit_plans.policy.applying import add_starter_rules

from .servers import MariaDB, PostgreSQL, Redis
from .sites import Site

hypothesis_settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
hypothesis_settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    for item in items:
        if "start_site" in item.fixturenames:
            item.add_marker("live")


@pytest.fixture(scope="session")
def django_db_modify_db_settings():
    kind = {"postgresql": PostgreSQL, "mariadb": MariaDB}.get(os.environ.get("TEST_DATABASE"))
    with ExitStack() as stack:
        if kind:
            django_settings.DATABASES["default"]["PORT"] = stack.enter_context(kind()).port
        yield


@pytest.fixture(scope="session")
def shared_redis():
    with Redis() as server:
        yield server


@pytest.fixture
def redis(shared_redis, settings):
    shared_redis.client.flushall()
    settings.CACHES = shared_redis.caches()
    return shared_redis


@pytest.fixture
def own_redis(settings):
    """One that the test may stop or spoil."""
    with Redis() as server:
        settings.CACHES = server.caches()
        yield server


@pytest.fixture(params=["memory", "redis"])
def store(request, db):
    if request.param == "redis":
        request.getfixturevalue("redis")
    return stores.get_store()


@pytest.fixture
def clock():
    with testing.clock() as frozen:
        yield frozen


@pytest.fixture
def configure(settings):
    def change(**values):
        settings.RATELIMIT_PLANS = {**settings.RATELIMIT_PLANS, **values}

    return change


@pytest.fixture
def starter(db):
    add_starter_rules()


@pytest.fixture
def sam(db, django_user_model):
    return django_user_model.objects.create_user("sam", "sam@example.com", "right")


@pytest.fixture
def running():
    """Starts a server, and stops it after the test."""
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture(scope="session")
def migrated(tmp_path_factory):
    site = Site(RATELIMIT_PLANS={"SINGLE_PROCESS": True})
    site.manage("migrate")
    yield site.file
    site.__exit__()


@pytest.fixture
def start_site(migrated, running):
    def start(*options, rules="", setup="", **settings):
        site = Site(*options, **settings)
        if "database" in settings:
            site.manage("migrate")
        else:
            shutil.copy(migrated, site.file)
        if rules:
            site.apply(rules)
        if setup:
            site.shell(setup)
        return running(site)

    return start
