"""A patch is applied only where the part that needs it is in the settings."""

import sys

import pytest

from tests.new_projects import run

PROGRAM = """
import django, sys
from django.conf import settings

settings.configure(
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "django_ratelimit_plans"],
    RATELIMIT_PLANS={"SINGLE_PROCESS": True},
    **eval(sys.argv[1]),
)
from django.core.wsgi import get_wsgi_application

handler = get_wsgi_application()
from django.contrib.auth.models import User, UserManager
from django_ratelimit_plans import ratelimit

ratelimit("1/m")(lambda request: None)
patched = {
    "handler": hasattr(handler.get_response, "__wrapped__"),
    "user": hasattr(User, "backend"),
    "manager": hasattr(UserManager.with_perm, "__wrapped__"),
}
print(*(name for name in patched if patched[name]))
"""


@pytest.mark.parametrize(
    ("settings", "patched"),
    [
        ({}, []),
        ({"MIDDLEWARE": ["django_ratelimit_plans.middleware.RateLimitMiddleware"]}, ["handler"]),
        (
            {"AUTHENTICATION_BACKENDS": ["django_ratelimit_plans.backends.LoginProtectionBackend"]},
            ["user", "manager"],
        ),
    ],
)
def test_only_what_is_needed_is_patched(tmp_path, settings, patched):
    assert run(sys.executable, "-c", PROGRAM, settings, cwd=tmp_path).split() == patched
