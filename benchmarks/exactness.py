"""How much each library lets through when requests arrive in parallel, on gunicorn and Redis."""

import os

from tests.project import settings as project
from tests.servers import in_parallel
from tests.sites import Site, rules_file

from .timing import client, table

RUNS = 5
COMMON = {
    "ROOT_URLCONF": "benchmarks.peer_urls",
    "CACHES": {"default": {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": os.environ["REDIS_URL"]}},
    "PASSWORD_HASHERS": ["tests.project.hooks.NotedHasher"],
    "RATELIMIT_PLANS": {"STORE_TIMEOUT": 10},
}
PEERS = {
    "INSTALLED_APPS": [*project.INSTALLED_APPS, "axes"],
    "MIDDLEWARE": [*project.MIDDLEWARE[:-1], "axes.middleware.AxesMiddleware"],
    "AUTHENTICATION_BACKENDS": [
        "axes.backends.AxesStandaloneBackend",
        "django.contrib.auth.backends.ModelBackend",
    ],
    "AXES_HANDLER": "axes.handlers.cache.AxesCacheHandler",
    "AXES_FAILURE_LIMIT": 5,
}


def prepared(**settings):
    site = Site("--workers", 4, "--threads", 8, **COMMON, **settings)
    site.manage("migrate")
    site.apply(rules_file({"name": "requests", "rate": "100/d"}))
    site.shell(
        "from django.contrib.auth.models import User; User.objects.create_user('sam', password='right')"
    )
    return site


def passed(site, path):
    return site.tally(path, 2000)[200]


def checked(site):
    noted = site.directory / "passwords"
    noted.write_text("")
    in_parallel(lambda number: site.get("/password/", {"username": "sam", "password": number}), 40, 40)
    return len(set(noted.read_text().split()))


def spread(measure, *arguments):
    found = []
    for _ in range(RUNS):
        client.flushall()
        found.append(measure(*arguments))
    return " to ".join(map(str, sorted({min(found), max(found)})))


with prepared() as site:
    rows = [["ours", spread(passed, site, "/api/ours/"), spread(checked, site)]]
with prepared(**PEERS) as site:
    rows += [
        ["DRF", spread(passed, site, "/drf/"), ""],
        ["django-ratelimit", spread(passed, site, "/django-ratelimit/"), ""],
        ["django-axes", "", spread(checked, site)],
    ]
table(["", "Of 2,000 requests, passed by a limit of 100", "Of 40 guesses, checked under a limit of 5"], *rows)
