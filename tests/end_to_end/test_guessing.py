"""Guesses at tokens and passwords, against real workers on each store that they can share."""

from collections import Counter

import pytest

from tests.project.settings import REST_FRAMEWORK
from tests.servers import PostgreSQL, in_parallel

pytestmark = pytest.mark.slow
RULES = """
[[ban_rules]]
name = "bad-tokens"
on = "401"
rate = "20/m"
"""
SAM = """from django.contrib.auth.models import User
from rest_framework.authtoken.models import Token
Token.objects.create(key="sam", user=User.objects.create_user("sam", "sam@example.com", "right"))"""


@pytest.fixture(params=["redis", "sqlite", "postgresql"])
def start(request, start_site, running):
    shared = {"RATELIMIT_PLANS": {"STORE_TIMEOUT": 10}, "setup": SAM}
    if request.param == "redis":
        shared["CACHES"] = request.getfixturevalue("redis").caches()
    elif request.param == "postgresql":
        shared["database"] = running(PostgreSQL()).settings
    return lambda **settings: start_site("-w", 4, "--threads", 8, **shared, **settings)


def test_a_ban_stops_2000_guesses_on_every_worker(start):
    tokens = {**REST_FRAMEWORK, "DEFAULT_AUTHENTICATION_CLASSES": ["tests.project.hooks.NotedTokens"]}
    site = start(rules=RULES, REST_FRAMEWORK=tokens)
    site.from_each_worker(4, "/api/private/", Authorization="Token sam")
    (site.directory / "tokens").unlink()

    answers = site.tally("/api/private/", 2000, Authorization="Token no", source="127.0.0.2")
    looked_up = (site.directory / "tokens").read_text().split()
    assert answers.keys() == {401, 403}
    # Besides the twenty, 32 threads may be checking one as the ban starts, and a few more as it spreads.
    assert 20 <= answers[401] <= len(looked_up) < 200
    refused = site.from_each_worker(4, "/api/private/", Authorization="Token sam", source="127.0.0.2")
    assert {response.status for response in refused} == {403}
    assert (site.directory / "tokens").read_text().split() == looked_up
    assert site.tally("/api/private/", 40, Authorization="Token sam") == {200: 40}
    assert site.shell("print(Ban.objects.count())") == "1"


def test_5_of_40_guesses_over_two_names_are_checked_and_40_right_ones_pass(start):
    site = start(PASSWORD_HASHERS=["tests.project.hooks.NotedHasher"])

    def log_in(source, password):
        def send(number):
            name = ["sam", "sam@example.com"][number % 2]
            return site.get(
                "/password/", {"username": name, "password": password or number}, source=source
            ).status

        return Counter(in_parallel(send, 40, 40))

    assert log_in("127.0.0.2", None) == {401: 10, 429: 30}
    assert len(set((site.directory / "passwords").read_text().split())) == 5
    assert log_in("127.0.0.3", "right") == {200: 40}
