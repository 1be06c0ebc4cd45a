"""Logins while Redis fails."""

import pytest
from django.contrib.auth.backends import ModelBackend

from django_ratelimit_plans import StoreError, stores, unlock
from django_ratelimit_plans.db.writer import writer
from tests.shortcuts import attempt, fail

pytestmark = pytest.mark.usefixtures("sam", "clock")


def test_attempts_that_end_while_redis_is_away_hold_up_no_later_login(own_redis, clock, monkeypatch):
    hashing, check = [], ModelBackend.authenticate

    def check_slowly(*arguments, **credentials):
        """Five logins are under way at once, each inside the one before."""
        hashing.append(None)
        if len(hashing) < 5:
            assert attempt("right").status_code == 200
        else:
            own_redis.client.save()
            own_redis.kill()
        return check(*arguments, **credentials)

    with monkeypatch.context() as patch:
        patch.setattr(ModelBackend, "authenticate", check_slowly)
        assert attempt("right").status_code == 200
    own_redis.start()
    clock.advance(1)
    assert not stores.failure()
    writer.stop()
    assert fail(6) == [401] * 5 + [429]


def test_a_worker_that_starts_during_an_outage_knows_of_a_lock_from_it(own_redis):
    own_redis.kill()
    assert fail(6) == [401] * 5 + [429]
    stores.clear_memory()
    assert attempt("right").status_code == 429


def test_a_lock_from_one_outage_is_lifted_for_the_next(own_redis):
    own_redis.kill()
    fail(5)
    with pytest.raises(StoreError):  # Redis may hold a lock too
        unlock("sam")
    assert attempt("right").status_code == 200


def test_a_guess_that_redis_did_not_hear_the_end_of_is_counted(own_redis, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(ModelBackend, "authenticate", lambda *arguments, **credentials: own_redis.kill())
        attempt()
    assert fail(5) == [401] * 4 + [429]
