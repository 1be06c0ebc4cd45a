import sys

import pytest

from tests.new_projects import run, start_project
from tests.servers import PostgreSQL

pytestmark = pytest.mark.slow
HOST_TESTS = """
import unittest
from concurrent.futures import ThreadPoolExecutor
from hypothesis import given, settings, strategies
from hypothesis.extra.django import TestCase as HypothesisTestCase
from django.core import mail
from django.test import RequestFactory, SimpleTestCase, TestCase, TransactionTestCase
from django_ratelimit_plans import Limiter, charge, ratelimit, testing
from django_ratelimit_plans.models import Endpoint, Limit, Violation
from django_ratelimit_plans.signals import violation_started

def passes():
    return sum(bool(Limiter("x", "2/h").hit("a")) for _ in range(5))

class Fresh:
    def test_one(self):
        assert passes() == 2
    test_two = test_three = test_one

class TestRolledBack(Fresh, TestCase):
    def test_a_rule_applies_at_once(self):
        Limit.objects.create(name="a", rate="0/m", endpoint=Endpoint.objects.create(slug="a", paths="/*"))
        assert self.client.get("/a/").status_code == 429
        assert Violation.objects.count() == 1

    def test_a_violation_is_sent_at_once(self):
        def tell(subject, **kwargs):
            mail.send_mail(subject.id, "", None, ["ops@example.com"])
        violation_started.connect(tell)
        self.addCleanup(violation_started.disconnect, tell)
        Limit.objects.create(name="a", rate="0/m", endpoint=Endpoint.objects.create(slug="a", paths="/*"))
        assert [self.client.get("/a/").status_code for _ in range(2)] == [429, 429]
        assert [each.subject for each in mail.outbox] == ["ip:127.0.0.1"]
    test_and_again_in_the_next_test = test_a_violation_is_sent_at_once

    def test_and_is_gone_afterwards(self):
        with self.assertNumQueries(0):
            assert self.client.get("/a/").status_code == 404

    def test_the_projects_own_queries_still_count(self):
        with self.assertNumQueries(1):
            self.client.post("/admin/login/", {"username": "a", "password": "b"})

class TestClassData(TestCase):
    @classmethod
    def setUpTestData(cls):
        Limit.objects.create(name="a", rate="3/month", endpoint=Endpoint.objects.create(slug="a", paths="/*"))

    def test_our_queries_are_not_counted(self):
        with self.assertNumQueries(0):
            assert [self.client.get("/a/").status_code for _ in range(4)] == [404] * 3 + [429]

    def test_an_edit_is_gone_afterwards(self):
        Limit.objects.get().delete()
        assert [self.client.get("/a/").status_code for _ in range(4)] == [404] * 4

    async def test_the_async_client_logs_in_the_tests_transaction(self):
        assert [(await self.async_client.get("/a/")).status_code for _ in range(4)] == [404] * 3 + [429]
        assert await Violation.objects.acount() == 1

    def test_other_threads_meet_the_tests_rules(self):
        Limit.objects.create(name="b", rate="2/h", endpoint=Endpoint.objects.get())
        Limit.objects.get(name="a").delete()
        with ThreadPoolExecutor(1) as pool:
            assert list(pool.map(lambda _: self.client.get("/a/").status_code, range(3))) == [404, 404, 429]

class TestEachExample(HypothesisTestCase):
    @settings(max_examples=4, deadline=None, database=None)
    @given(strategies.integers())
    def test_has_fresh_counters(self, number):
        assert passes() == 2

class TestWithoutDjango(Fresh, unittest.TestCase):
    pass

class TestFlushed(Fresh, TransactionTestCase):
    def test_a_new_outbox_resets_nothing(self):
        passes()
        mail.outbox = []
        assert passes() == 0

@testing.reset()
@testing.clock()
class TestDecorated(Fresh, TestCase):
    def test_the_helpers(self):
        passes()
        self.clock.advance(7200)
        assert passes() == 2
        with testing.reset():
            assert passes() == 2

    @testing.disabled()
    def test_disabled(self):
        assert passes() == 5

class TestWithoutDatabase(Fresh, SimpleTestCase):
    def test_nothing_is_logged(self):
        view = ratelimit("0/m")(print)
        with self.assertNoLogs("django_ratelimit_plans"):
            assert view(RequestFactory().get("/")).status_code == 429
            assert self.client.get("/a/").status_code == 404
        assert charge(RequestFactory().get("/"), "tokens", 5, reference="a")

class TestMockedConnection(TestCase):
    def test_its_error_does_not_come_from_us(self):
        from unittest.mock import patch
        with patch("django.db.connection.ensure_connection", side_effect=Exception("down")):
            assert self.client.get("/a/").status_code == 404

def test_fixtures(db, ratelimit_clock, ratelimit_reset):
    passes()
    ratelimit_clock.advance(7200)
    assert passes() == 2
    ratelimit_reset()
    assert passes() == 2

def test_disabled_fixture(ratelimit_disabled):
    assert passes() == 5
"""


@pytest.mark.parametrize("on_redis", [False, True])
def test_a_hosts_suite_is_not_made_flaky(tmp_path, redis, on_redis):
    manage = start_project(sys.executable, tmp_path / "site", on_redis and redis)
    (tmp_path / "site/test_host.py").write_text(HOST_TESTS)
    for _ in range(2):
        manage("test", "--parallel", 2)
        manage("test", "test_host.TestWithoutDatabase")
        output = run(sys.executable, "-m", "pytest", "-n2", "--ds=mysite.settings", cwd=tmp_path / "site")
        assert "32 passed" in output


LIVE_SERVER_TESTS = """
from concurrent.futures import ThreadPoolExecutor
from io import StringIO
from time import sleep
import urllib3
from django.contrib.staticfiles.testing import StaticLiveServerTestCase
from django.core.management import call_command
from django.db.backends.utils import CursorWrapper
from django.test import LiveServerTestCase
from django_ratelimit_plans.models import Endpoint, Limit, Violation

def execute_slowly(cursor, sql, params=None, execute=CursorWrapper.execute):
    if sql.startswith("INSERT") and "violation" in sql:
        sleep(0.05)  # so that a write which follows the answer is sure to be late
    return execute(cursor, sql, params)
CursorWrapper.execute = execute_slowly

def get(url):
    with urllib3.PoolManager(retries=False, headers={"Connection": "close"}) as http:
        return http.request("GET", url).status

def meet_a_limit(url, threads=1):
    call_command("ratelimit", "init", stdout=StringIO())
    Limit.objects.create(name="few", rate="3/month", endpoint=Endpoint.objects.get())
    with ThreadPoolExecutor(threads) as pool:
        statuses = pool.map(get, [f"{url}/api/a/"] * 6)
    assert sorted(statuses) == [404] * 3 + [429] * 3
    assert sum(Violation.objects.values_list("count", flat=True)) == 3

class Visits:
    def test_one_at_a_time(self):
        meet_a_limit(self.live_server_url)

    def test_as_a_browser_does(self):
        meet_a_limit(self.live_server_url, threads=4)

class TestLive(Visits, LiveServerTestCase):
    pass

class TestStatic(Visits, StaticLiveServerTestCase):
    pass

def test_fixture(live_server):
    meet_a_limit(live_server.url)

def test_fixture_again(live_server):
    meet_a_limit(live_server.url, threads=4)
"""


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_a_live_server_has_written_everything_by_the_time_it_answers(tmp_path, running, database):
    before = f"DATABASES = {{'default': {running(PostgreSQL()).settings}}}\n" if database != "sqlite" else ""
    manage = start_project(sys.executable, tmp_path / "site", before=before)
    (tmp_path / "site/test_host.py").write_text(LIVE_SERVER_TESTS)
    manage("test")
    output = run(sys.executable, "-m", "pytest", "--ds=mysite.settings", "-k_fixture", cwd=tmp_path / "site")
    assert "2 passed" in output


def test_a_live_site_loads_no_test_code(tmp_path):
    start_project(sys.executable, tmp_path / "site")
    code = "import sys, mysite.wsgi; print(sorted({'unittest', 'django.test'} & sys.modules.keys()))"
    assert run(sys.executable, "-c", code, cwd=tmp_path / "site") == "[]\n"
