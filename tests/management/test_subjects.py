from datetime import UTC, datetime
from io import StringIO

import pytest
from django.core.management import call_command

from django_ratelimit_plans import testing
from tests.shortcuts import edit, limit, logged_in, passed, with_token


@pytest.fixture
def clock():
    with testing.clock(datetime(2027, 3, 15, 12, tzinfo=UTC)) as frozen:
        yield frozen


def run(*arguments):
    call_command("ratelimit", *arguments, stdout=(out := StringIO()))
    return out.getvalue()


def test_the_commands(redis, sam, clock):
    limit("10/month", of="pro")
    assert "on the plan pro" in run("set-plan", "sam@example.com", "pro", "--quota-day", "16")
    passed(logged_in(sam), "/api/plain/", 10)
    assert "requests: 10 of 10 used, 0 left, resets in 12 hours" in run("usage", "sam")
    assert "Answer: 429 from “requests”" in run("explain", "GET", "/api/drf/", "sam")
    run("reset", f"user:{sam.pk}", "requests")
    assert "Answer: Allowed." in run("explain", "GET", "/api/drf/", "sam")
    assert "0 of 10 used" in run("usage", "sam")


def test_usage_names_the_organisation_and_the_plan_that_a_request_gets(redis, sam, clock, configure):
    configure(SUBJECT="tests.project.hooks.organisation")
    limit("3/m", of="free")
    limit("9/m", of="pro")
    edit(sam, first_name="pro", last_name="acme")
    passed(with_token(sam), "/api/drf/", 4)
    assert run("usage", "sam").splitlines() == [
        f"user:{sam.pk} (counted as org:acme): plan pro (set by the site's code)",
        "requests: 4 of 9 used, 5 left, resets in 1 minute",
    ]


def test_resetting_a_member_says_that_the_pool_remains(redis, sam, configure):
    configure(SUBJECT="tests.project.hooks.organisation")
    edit(sam, last_name="acme")
    assert "under org:acme, which was not reset" in run("reset", "sam")
