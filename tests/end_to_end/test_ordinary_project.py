"""A DRF site with simplejwt, on PostgreSQL and Redis, set up from the README alone. It never bills."""

import json
import sys
from collections import Counter

import pytest

from tests.new_projects import ENV, start_project
from tests.servers import ROOT, PostgreSQL, Redis, Server, until
from tests.sites import Site

pytestmark = pytest.mark.slow
OWN_SETTINGS = """
REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": ["rest_framework_simplejwt.authentication.JWTAuthentication"]
}
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
LOGGING = {
    "version": 1,
    "formatters": {"marked": {"format": "told: %(levelname)s %(message)s"}},
    "handlers": {"console": {"class": "logging.StreamHandler", "formatter": "marked"}},
    "loggers": {"django_ratelimit_plans.violations": {"handlers": ["console"], "level": "INFO"}},
}
"""
URLS = """
from django.urls import path
from rest_framework.decorators import api_view, permission_classes
from rest_framework.permissions import IsAuthenticated
from rest_framework.response import Response
from rest_framework_simplejwt.views import TokenObtainPairView, TokenRefreshView

books = api_view()(permission_classes([IsAuthenticated])(lambda request: Response([])))
urlpatterns = [
    path("api/books/", books),
    path("api/token/", TokenObtainPairView.as_view()),
    path("api/token/refresh/", TokenRefreshView.as_view()),
]
"""
EXPIRED_TOKEN = """
from datetime import timedelta
from rest_framework_simplejwt.tokens import AccessToken
token = AccessToken.for_user(User.objects.get(username="sam"))
token.set_exp(lifetime=timedelta(seconds=-1))
print(token)
"""


class NewSite(Site):
    def __init__(self, database, redis):
        super().__init__("-w", 2)
        project = self.directory / "project"
        before = f"DATABASES = {{'default': {database.settings}}}\n{OWN_SETTINGS}"
        start_project(sys.executable, project, redis, drf=True, before=before)
        (project / "mysite/urls.py").write_text(URLS)
        self.env = {**ENV, "PYTHONPATH": f"{project}:{ROOT}", "DJANGO_SETTINGS_MODULE": "mysite.settings"}

    ready = Server.ready

    def shell(self, code):
        imports = "from django.contrib.auth.models import User\nfrom django_ratelimit_plans import *\n"
        return super().shell(imports + code)

    def log_in(self, password, source="127.0.0.1"):
        return self.get("/api/token/", {"username": "sam", "password": password}, source=source)

    def told(self, level):
        return [line for line in self.log.splitlines() if line.startswith(f"told: {level}")]


def test_a_site_that_never_bills(running):
    site = NewSite(running(PostgreSQL()), running(Redis()))
    site.manage("migrate")
    site.manage("ratelimit", "init")
    site.shell(
        "sam = User.objects.create_user('sam', password='right')\n"
        "set_plan(sam, 'pro')\n"
        "set_override(sam, 'requests', '7/m', reason='Asked for by sam')"
    )
    running(site)

    # A client goes on sending an expired token until that is refused, and can still refresh it.
    refresh = json.loads(site.log_in("right").body)["refresh"]
    expired = f"Bearer {site.shell(EXPIRED_TOKEN)}"
    assert site.tally("/api/books/", 33, 1, Authorization=expired) == {401: 30, 429: 3}
    refreshed = site.get("/api/token/refresh/", {"refresh": refresh}, Authorization=expired)
    assert refreshed.status == 200
    token = f"Bearer {json.loads(refreshed.body)['access']}"
    assert site.tally("/api/books/", 20, 4, Authorization=token) == {200: 7, 429: 13}

    # The attack is one line of the log, and so are the customer's refusals.
    guesses = Counter(site.log_in(f"guess-{number}", "127.0.0.2").status for number in range(12))
    assert guesses == {401: 5, 429: 7}
    until(lambda: any("user:1" in line for line in site.told("INFO")))
    site.stop()
    (lock,) = site.told("WARNING")
    assert "127.0.0.2" in lock
    assert sum("user:1" in line for line in site.told("INFO")) == 1
    assert not any(secret in site.log for secret in ("guess-", expired[7:], token[7:]))

    # A dump loads into a new database, and reads the same there.
    summary = (
        "print(subscription('user:1').plan, [*history()], "
        "Violation.objects.count(), Revision.objects.count())"
    )
    site.manage("dumpdata", "--output", site.directory / "dump.json")
    copy = NewSite(running(PostgreSQL()), running(Redis()))
    copy.manage("migrate")
    copy.manage("loaddata", site.directory / "dump.json")
    assert copy.manage("ratelimit", "export") == site.manage("ratelimit", "export")
    assert copy.shell(summary) == site.shell(summary)
    assert copy.shell(summary).startswith("pro [Day(subject='user:1', name='monthly'")

    # A deleted user leaves no plan and no override behind.
    rows = "print(Assignment.objects.count(), Override.objects.count())"
    assert copy.shell(rows) == "1 1"
    copy.shell("User.objects.get().delete()")
    assert copy.shell(rows) == "0 0"

    # Logins are still protected after a flush.
    copy.manage("flush", "--no-input")
    copy.manage("ratelimit", "init")
    running(copy)
    assert [copy.log_in("wrong").status for _ in range(7)] == [401] * 5 + [429] * 2
