from datetime import timedelta

import pytest

from django_ratelimit_plans import set_override, usage
from tests.shortcuts import edit, limit, logged_in, passed, with_token

pytestmark = pytest.mark.usefixtures("store", "clock")


def test_an_override_ends_on_time_and_leaves_a_lasting_one(sam, admin_user, clock, path):
    limit("1/d")
    set_override(sam, "requests", "2/d")
    set_override(sam, "requests", "4/d", expires_at=clock.now() + timedelta(seconds=5))
    assert [passed(logged_in(user), path, 3) for user in (sam, admin_user)] == [3, 1]
    clock.advance(5)
    assert (passed(logged_in(sam), path, 1), usage(sam)[0].limit) == (0, 2)
    set_override(sam, "requests", "unlimited")
    assert passed(logged_in(sam), path, 9) == 9


def test_an_override_names_its_mistake(sam):
    limit("1/d")
    for name, rate, cause in [
        ("request", "1/d", "The names are: .*requests"),
        ("requests", "lots", "not a rate"),
    ]:
        with pytest.raises(ValueError, match=cause):
            set_override(sam, name, rate)


@pytest.mark.parametrize(("rate", "capacity"), [("2/s", 400), ("10/d", 10), ("10000/30d", 10_000)])
def test_an_override_scales_a_burst_only_within_its_window(sam, rate, capacity):
    limit("1/s", algorithm="token_bucket", burst=200)
    set_override(sam, "requests", rate)
    assert usage(sam)[0].limit == capacity


@pytest.mark.parametrize("algorithm", ["concurrency", ""])
def test_an_override_of_an_unlimited_limit_keeps_the_algorithm(sam, algorithm):
    limit("2/m", of="pro", algorithm="concurrency")
    limit("unlimited", of="free", algorithm=algorithm)
    set_override(sam, "requests", "1/m")
    client = logged_in(sam)
    assert passed(client, "/api/plain/", 3) == 3  # as a window, it would pass one
    stream = client.get("/api/plain/?stream=1")
    assert client.get("/api/plain/").status_code == 429
    stream.getvalue()


def test_a_members_override_replaces_their_share_and_not_the_pool(sam, configure):
    configure(SUBJECT="tests.project.hooks.organisation")
    edit(sam, last_name="acme")
    limit("5/m")
    limit("1/m", "member", per="user")
    for name in ("member", "requests"):
        set_override(sam, name, "9/m")
    assert passed(with_token(sam), "/api/drf/", 9) == 5
    assert {item["limit"] for item in with_token(sam).get("/api/usage/").json()["limits"]} == {5, 9}
