"""A new project that installs the package, follows the README, and runs tests of its own."""

import os
import subprocess
import sys
import tarfile
import zipfile

import pytest

from .manual import sample
from .servers import ROOT

pytestmark = pytest.mark.slow
ENV = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith(("DJANGO", "PYTEST", "PYTHONPATH"))
}

VISIT = """
from collections import Counter
from django.contrib.auth.models import User
from django.test import Client
client = Client(HTTP_HOST="localhost")
print(dict(Counter(client.get("/api/things/").status_code for _ in range(32))))
print([client.post("/admin/login/", {"username": "a", "password": "b"}).status_code for _ in range(6)][4:])
client.force_login(User.objects.create_superuser("root"))
print(client.get("/admin/django_ratelimit_plans/overview/").status_code)
"""
HOST_TESTS = """
from django.core import mail
from django.test import SimpleTestCase, TestCase, TransactionTestCase
from django_ratelimit_plans import Limiter, testing
from django_ratelimit_plans.models import Endpoint, Limit, Violation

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

    def test_and_is_gone_afterwards(self):
        assert self.client.get("/a/").status_code == 404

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
    pass

def test_fixtures(db, ratelimit_clock, ratelimit_reset):
    passes()
    ratelimit_clock.advance(7200)
    assert passes() == 2
    ratelimit_reset()
    assert passes() == 2

def test_disabled_fixture(ratelimit_disabled):
    assert passes() == 5
"""


def run(*command, cwd):
    done = subprocess.run([*map(str, command)], cwd=cwd, env=ENV, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def start_project(python, directory, redis=None, drf=False):
    directory.mkdir()
    run(python, "-m", "django", "startproject", "mysite", ".", cwd=directory)
    added = sample("README.md", "INSTALLED_APPS") + 'INSTALLED_APPS += ["rest_framework"]\n' * drf
    if redis:
        added += sample("README.md", "CACHES").replace("redis://127.0.0.1:6379/0", redis.url)
    with (directory / "mysite/settings.py").open("a") as file:
        file.write(added)
    return lambda *arguments: run(python, "manage.py", *arguments, cwd=directory)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", directory, cwd=ROOT)
    return directory


def test_the_wheel_and_the_sdist_hold_everything(built):
    with zipfile.ZipFile(next(built.glob("*.whl"))) as wheel, tarfile.open(next(built.glob("*.gz"))) as sdist:
        listings = [set(wheel.namelist()), {name.partition("/")[2] for name in sdist.getnames()}]
    files = [path for path in (ROOT / "django_ratelimit_plans").rglob("*.*") if path.suffix != ".pyc"]
    assert {".lua", ".html", ".css", ".mo", ".toml", ".typed"} <= {path.suffix for path in files}
    assert all({str(path.relative_to(ROOT)) for path in files} <= listing for listing in listings)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_readme_protects_a_new_site_bare_and_then_with_redis_and_drf(built, tmp_path, redis, source):
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    python = tmp_path / "env/bin/python"
    url = next(built.glob("*.whl")).as_uri() if source == "wheel" else f"git+file://localhost{ROOT}"
    for extras in ("", "[redis,drf]"):
        run(python, "-m", "pip", "install", "-q", f"django-ratelimit-plans{extras} @ {url}", cwd=tmp_path)
        manage = start_project(python, tmp_path / f"site{len(extras)}", extras and redis, bool(extras))
        manage("migrate")
        manage("ratelimit", "init")
        assert manage("shell", "-v0", "-c", VISIT).splitlines() == ["{404: 30, 429: 2}", "[200, 429]", "200"]
        assert bool(redis.client.dbsize()) == bool(extras)


@pytest.mark.parametrize("on_redis", [False, True])
def test_a_hosts_suite_is_not_made_flaky(tmp_path, redis, on_redis):
    manage = start_project(sys.executable, tmp_path / "site", on_redis and redis)
    (tmp_path / "site/test_host.py").write_text(HOST_TESTS)
    for _ in range(2):
        manage("test", "--parallel", 2)
        manage("test", "test_host.TestWithoutDatabase")
        output = run(sys.executable, "-m", "pytest", "-n2", "--ds=mysite.settings", cwd=tmp_path / "site")
        assert "19 passed" in output
