import sys

import pytest

from tests.new_projects import run, start_project

pytestmark = pytest.mark.slow
HOST_TESTS = """
import unittest
from concurrent.futures import ThreadPoolExecutor
from hypothesis import given, settings, strategies
from hypothesis.extra.django import TestCase as HypothesisTestCase
from django.core import mail
from django.test import RequestFactory, SimpleTestCase, TestCase, TransactionTestCase
from django_ratelimit_plans import Limiter, ratelimit, testing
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


def test_a_live_site_loads_no_test_code(tmp_path):
    start_project(sys.executable, tmp_path / "site")
    code = "import sys, mysite.wsgi; print(sorted({'unittest', 'django.test'} & sys.modules.keys()))"
    assert run(sys.executable, "-c", code, cwd=tmp_path / "site") == "[]\n"
