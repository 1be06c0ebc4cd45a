"""Several real workers that count in a real database."""

from collections import Counter

import pytest

from tests.servers import MariaDB, PostgreSQL, in_parallel, until
from tests.sites import rules_file

pytestmark = pytest.mark.slow
GUNICORN = ("-w", 4, "--threads", 8)
SAM = "from django.contrib.auth.models import User; User.objects.create_user('sam', password='right')"
THREE_LIMITS = rules_file(
    {"name": "daily", "rate": "100/d"},
    {"name": "burst", "rate": "5000/m", "algorithm": "token_bucket"},
    {"name": "monthly", "rate": "5000/month"},
)
# With 32 views writing at once, a busy machine can keep one waiting for longer than SQLite's 5 seconds.
PATIENT = {"OPTIONS": {"timeout": 40}}
DATABASES = {
    "SQLite": (None, PATIENT),
    "SQLite, ATOMIC_REQUESTS": (None, {**PATIENT, "ATOMIC_REQUESTS": True}),
    "PostgreSQL, ATOMIC_REQUESTS, pool": (PostgreSQL, {"ATOMIC_REQUESTS": True, "OPTIONS": {"pool": True}}),
    "MariaDB, ATOMIC_REQUESTS": (MariaDB, {"ATOMIC_REQUESTS": True}),
}


@pytest.mark.parametrize(("kind", "options"), DATABASES.values(), ids=DATABASES)
def test_limits_logins_and_edits_are_exact_across_workers(start_site, running, kind, options):
    site = start_site(
        *GUNICORN,
        database={**(running(kind()).settings if kind else {}), **options},
        rules=THREE_LIMITS,
        setup=SAM,
        PASSWORD_HASHERS=["django.contrib.auth.hashers.PBKDF2PasswordHasher"],
        AUTHENTICATION_BACKENDS=[
            "django_ratelimit_plans.backends.LoginProtectionBackend",
            "django.contrib.auth.backends.ModelBackend",
        ],
    )
    paths = ["/api/plain/?write", "/api/drf/?write", "/api/decorated/?write"]
    assert Counter(in_parallel(lambda n: site.get(paths[n % 3]).status, 2000)) == {200: 100, 429: 1900}

    wrong = {"username": "sam", "password": "wrong"}
    assert site.tally("/password/", 40, 40, body=wrong) == {401: 5, 429: 35}
    assert site.manage("ratelimit", "unlock", "--username", "sam") == "Locks lifted: 1.\n"
    assert site.get("/password/", {**wrong, "password": "right"}).status == 200

    site.apply(THREE_LIMITS.replace("100/d", "0/d"))
    until(
        lambda: {r.status for r in site.from_each_worker(4, "/api/plain/", source="127.0.0.2")} == {429}, 10
    )
    site.stop()
    assert "Traceback" not in site.log
    assert site.shell("print(UsageLine.objects.get(account__subject='ip:127.0.0.1').used)") == "100"
