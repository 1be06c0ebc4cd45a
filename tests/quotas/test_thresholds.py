from io import StringIO

import pytest
from django.core.management import call_command

from django_ratelimit_plans import Subject, charge, reserve, testing
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.quotas import after_write
from django_ratelimit_plans.signals import quota_threshold
from tests.shortcuts import limit

from .helpers import ME, at, refusal


@pytest.fixture(autouse=True)
def clock(store):
    with testing.clock(at("2027-03-15 12:00")) as frozen:
        yield frozen


@pytest.mark.parametrize(
    ("alert_at", "expected"), [("50, 90, 150", [(50, 50), (90, 90), (150, 150)]), ("", [])]
)
def test_a_limit_chooses_its_percentages(thresholds, alert_at, expected):
    limit("100/month", "tokens", mode="soft", max_overage=70, alert_at=alert_at)
    for _ in range(16):
        charge(ME, "tokens", 10)
    assert thresholds == expected


def test_the_last_one_is_sent_at_the_first_refusal(thresholds):
    limit("10000/month", "tokens")
    charge(ME, "tokens", 6300)
    assert thresholds == []
    for _ in range(3):
        assert refusal(4000) is not None
        assert thresholds == [(100, 6300)]
    charge(ME, "tokens", 3700)
    assert thresholds == [(100, 6300), (80, 10_000)]


def test_a_refusal_by_an_open_reservation_or_of_what_never_fits_sends_none(thresholds):
    limit("100/month", "tokens")
    charge(ME, "tokens", 10)
    assert refusal(101) is not None
    with reserve(ME, "tokens", 60) as reservation:
        assert refusal(60) is not None
        reservation.settle(1)
    writer.stop()
    assert thresholds == []


def test_it_is_sent_again_with_growing_pauses_until_no_receiver_fails(clock):
    limit("100/month", "tokens", alert_at="80")
    tries, start = [], clock.now()

    def flaky(subject, **kwargs):
        tries.append((clock.now() - start).total_seconds())
        assert len(tries) > 3
        assert subject == Subject(ME, "free", "Acme")

    quota_threshold.connect(flaky)
    charge(Subject(ME, "free", "Acme"), "tokens", 80)
    for _ in range(20):  # nothing more is used
        clock.advance(5)
        writer.write_due()
    quota_threshold.disconnect(flaky)
    assert tries == [0, 5, 15, 35]


def test_one_that_a_dead_worker_has_taken_is_sent_by_prune(thresholds, clock, monkeypatch):
    limit("100/month", "tokens")
    with monkeypatch.context() as patch:
        patch.setattr(after_write, "send_notice", lambda notice, name: None)
        charge(ME, "tokens", 80)
    for pause, expected in ((299, []), (1, [(80, 80)]), (3600, [(80, 80)])):
        clock.advance(pause)
        call_command("ratelimit", "prune", stdout=StringIO())
        assert thresholds == expected
