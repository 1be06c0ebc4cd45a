import sys
import tarfile
import zipfile

import pytest

from tests.new_projects import run, start_project
from tests.servers import ROOT

pytestmark = pytest.mark.slow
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
