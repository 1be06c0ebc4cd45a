import re
import sys
from collections import Counter

import pytest

from tests.servers import Server, in_parallel
from tests.sites import Site


class Demo(Site):
    def __init__(self):
        super().__init__()
        self.env |= {
            "DJANGO_SETTINGS_MODULE": "example_project.settings",
            "DATABASE_FILE": str(self.file),
            "REDIS_URL": "",
        }

    def command(self):
        return [sys.executable, "-m", "django", "runserver", "--noreload", f"127.0.0.1:{self.port}"]

    def ready(self):
        return Server.ready(self)


@pytest.mark.live
def test_the_demo(running):
    site = Demo()
    site.manage("migrate")
    printed = site.manage("seed")
    assert site.manage("seed") in printed
    token = re.search(r"Token \w+", printed)[0]
    running(site)
    assert [site.get(path).status for path in ("/", "/contact/", "/login/", "/clock/")] == [200] * 4
    assert [site.get("/api/books/", Authorization=token).status for _ in range(61)] == [200] * 60 + [429]
    assert Counter(in_parallel(lambda _: site.get("/api/export/").status, 4)) == {200: 2, 429: 2}
    assert site.get("/api/blurb/", "").status == 200
    assert "sample-importer" in site.shell("print(*Violation.objects.values_list('label'))")
