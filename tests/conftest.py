import os
import shutil
from contextlib import ExitStack

import pytest
from django.db import connections, transaction
from django.test.utils import setup_databases
from django.utils import translation
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings
from playwright.sync_api import sync_playwright

from django_ratelimit_plans import stores, testing
from django_ratelimit_plans.core import clock as limiter_clock
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.limiter.state import is_streaming
from django_ratelimit_plans.models import LoginRule
from django_ratelimit_plans.rules.applying import add_starter_rules
from django_ratelimit_plans.rules.cache import rule_cache
from django_ratelimit_plans.rules.parsing import default_login_rules
from django_ratelimit_plans.signals import quota_threshold
from django_ratelimit_plans.stores.database.connections import close_all
from django_ratelimit_plans.stores.database.store import DatabaseStore

from .servers import MariaDB, MySQL, PostgreSQL, Redis, find
from .shortcuts import ENTRY_POINTS, limit, logged_in, passed
from .sites import Site

hypothesis_settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
hypothesis_settings.load_profile("seeded")

LEDGER_FOLDERS = ("quotas", "subscriptions", "billing")


def pytest_collection_modifyitems(items):
    for item in items:
        store = item.callspec.params.get("store") if hasattr(item, "callspec") else None
        folder = item.nodeid.removeprefix("tests/").partition("/")[0]
        if "start_site" in item.fixturenames:
            item.add_marker("live")
        # The database store makes every query that the others do, except where the ledger works with Redis.
        has_own_queries = store in (None, "database") or (store == "redis" and folder in LEDGER_FOLDERS)
        if "db" in item.fixturenames and has_own_queries and not item.get_closest_marker("repeat"):
            item.add_marker("each_database")
        # tests/stores/ holds the stores to the same answers, so elsewhere the quick run needs only Redis.
        if store in ("memory", "database") and folder != "stores":
            item.add_marker("repeat")


@pytest.fixture(scope="session")
def django_db_setup(django_test_environment, django_db_blocker, tmp_path_factory):
    """SQLite's databases are files, so that the writer's own connection reaches them."""
    kind = {"postgresql": PostgreSQL, "mariadb": MariaDB, "mysql": MySQL}.get(os.environ.get("TEST_DATABASE"))
    with ExitStack() as stack:
        if kind:
            connections["default"].settings_dict["PORT"] = stack.enter_context(kind()).port
        for connection in connections.all():
            if connection.vendor == "sqlite":
                connection.settings_dict["TEST"]["NAME"] = str(tmp_path_factory.mktemp("db") / "db.sqlite3")
        with django_db_blocker.unblock():
            setup_databases(verbosity=0, interactive=False, serialized_aliases=())
            for alias in connections:
                empty_tables(alias)
        yield
        connections.close_all()


@pytest.fixture
def db(django_db_setup, django_db_blocker):
    """Unlike pytest-django's, it wraps the test in no transaction, so commit hooks run as in production."""
    with django_db_blocker.unblock():
        yield
        writer.discard()
        writer.stop()
        empty_tables("default")
        DatabaseStore("default").clear()  # on SQLite its tables are in another file
        close_all()


@pytest.fixture
def other_db(db):
    yield
    writer.stop()
    empty_tables("other")


def empty_tables(alias):
    """Leaves the default login rules, stored as by any first edit. `flush` would take fifty times as long."""
    connection = connections[alias]
    kept = {"django_content_type", "auth_permission"}
    with connection.constraint_checks_disabled(), transaction.atomic(alias), connection.cursor() as cursor:
        for table in set(connection.introspection.django_table_names()) - kept:
            cursor.execute(f"DELETE FROM {connection.ops.quote_name(table)}")
        LoginRule.objects.using(alias).bulk_create(default_login_rules())


@pytest.fixture(autouse=True)
def _new_worker(monkeypatch):
    """Each test meets the app as a new process would."""
    stores.clear_cached_stores()
    stores.clear_memory()
    rule_cache.clear()
    writer.discard()
    translation.deactivate()  # a request leaves its language active
    is_streaming.set(False)
    # The writer acts only as a request ends, and is waited for however busy the machine is.
    monkeypatch.setattr(writer, "_host_freezes_threads", lambda: True)
    monkeypatch.setattr("django_ratelimit_plans.db.writer.TICK", 600)
    monkeypatch.setattr("django_ratelimit_plans.db.writer.MAX_WAIT", 60)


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
def own_redis(settings, monkeypatch):
    """One that the test may stop or spoil. The breaker's pauses then follow the fake clock."""
    monkeypatch.setattr("django_ratelimit_plans.stores.shared.monotonic", lambda: limiter_clock.now() / 1000)
    with Redis() as server:
        settings.CACHES = server.caches()
        yield server


@pytest.fixture
def database(db, configure):
    """Counts in the database, as a site with Django's default cache does."""
    configure(SINGLE_PROCESS=False)


@pytest.fixture(params=["memory", "redis", "database"])
def store(request, db):
    if request.param != "memory":
        request.getfixturevalue(request.param)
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
def tiers(db):
    for slug, rate in {"anonymous": "1/m", "free": "3/m", "pro": "5/m"}.items():
        limit(rate, of=slug)


@pytest.fixture(params=ENTRY_POINTS)
def path(request, settings):
    """A view that only the middleware limits, then only the decorator, then only the throttle."""
    if request.param != "/api/plain/":
        settings.MIDDLEWARE = settings.MIDDLEWARE[:-1]
    return request.param


@pytest.fixture
def sam(db, django_user_model):
    return django_user_model.objects.create_user("sam", "sam@example.com", "right")


@pytest.fixture
def calls(sam):
    """Sends that many requests as Sam, and returns how many passed."""
    client = logged_in(sam)
    return lambda count, url="/api/plain/": passed(client, url, count)


@pytest.fixture
def thresholds():
    """The percent and the use of each quota_threshold that is sent."""
    heard = []

    def listen(percent, used, **kwargs):
        heard.append((percent, used))

    quota_threshold.connect(listen)
    yield heard
    quota_threshold.disconnect(listen)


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


@pytest.fixture(scope="module")
def browser():
    """It ends with the module, because Django refuses queries while playwright's event loop runs."""
    program = find("chromium", "chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program, args=["--disable-background-networking"]
        )
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    """The test fails if a script breaks, or if a page does what its Content Security Policy forbids."""
    page, complaints = browser.new_page(), []
    page.on(
        "console",
        lambda message: "Content Security Policy" in message.text and complaints.append(message.text),
    )
    page.on("pageerror", lambda error: complaints.append(error))
    yield page
    page.close()
    assert not complaints
