"""A charge with a reference is held by its row from the commit on, and is added exactly once."""

from contextlib import suppress
from unittest.mock import Mock

import pytest
from django.db import OperationalError, transaction

from django_ratelimit_plans import charge, statements, testing
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.models import ChargeReference, UsageLine
from django_ratelimit_plans.quotas.ledger.reading import recover_charges
from django_ratelimit_plans.rules import cache
from tests.shortcuts import command, limit

from .helpers import ME, at, go_to, quota, refusal, total


@pytest.fixture(autouse=True)
def clock(store):
    limit("600/month", "tokens", counts="charges")
    with testing.clock(at("2027-03-15 12:00")) as frozen:
        yield frozen


def charge_without_its_callback():
    with suppress(ZeroDivisionError), transaction.atomic():
        transaction.on_commit(lambda: 1 / 0)
        assert charge(ME, "tokens", 500, reference="a")


def written():
    return sum(UsageLine.objects.values_list("used", flat=True))


@pytest.mark.parametrize(("in_view", "reference"), [(True, "a"), (False, "a"), (False, None)])
def test_a_worker_that_has_no_rules_raises_and_the_retry_is_billed(monkeypatch, rf, in_view, reference):
    who = rf.get("/") if in_view else ME
    cache.rule_cache.clear()
    with monkeypatch.context() as patch:
        patch.setattr(cache, "load_rulebook", Mock(side_effect=OperationalError))
        patch.setattr(cache, "saved_rules", lambda: None)
        with pytest.raises(OperationalError, match="nothing has been charged"):
            charge(who, "tokens", 23, reference=reference)
    assert charge(who, "tokens", 23, reference=reference)  # at once, within the pause after the failure
    writer.stop()
    assert written() == 23


def test_one_whose_callback_never_ran_is_billed_once(clock):
    charge_without_its_callback()
    assert not charge(ME, "tokens", 500, reference="a")
    assert (total("used"), quota().used, written()) == (500, 500, 0)
    for _ in range(2):
        clock.advance(10)
        writer.write_due()
        assert (total("used"), quota().used, written()) == (500, 500, 500)
    assert (refusal(101) is None, refusal(100) is None) == (False, True)


def test_prune_adds_it_on_a_site_with_no_traffic(clock):
    charge_without_its_callback()
    clock.advance(10)
    command("prune")
    assert (written(), ChargeReference.objects.get().lines) == (500, None)


def test_closing_adds_it_to_its_own_period(clock):
    charge_without_its_callback()
    go_to(clock, "2027-04-02")
    assert [(each.start.month, each.used) for each in statements()] == [(3, 500)]
    assert total("used") == 500


@pytest.mark.parametrize("worker_dies", [False, True])
def test_one_that_was_counted_is_not_added_from_its_row_too(clock, worker_dies):
    charge(ME, "tokens", 1)
    charge(ME, "tokens", 500, reference="a")
    assert (total("used"), quota().used) == (501, 501)
    if worker_dies:
        writer.discard()
    clock.advance(11)
    command("prune")
    writer.stop()
    assert (total("used"), quota().used, written()) == (501, 501, 501)


def test_reading_before_the_commit_does_not_count_it_twice():
    with transaction.atomic():
        charge(ME, "tokens", 200, reference="a")
        quota()
    assert quota().used == 200


@pytest.mark.parametrize("another_worker_writes", [False, True])
def test_a_charge_in_a_long_transaction_is_counted_once(clock, another_worker_writes):
    with transaction.atomic():
        transaction.on_commit(lambda: another_worker_writes and recover_charges())
        charge(ME, "tokens", 500, reference="a")
        clock.advance(11)
    writer.stop()
    assert (written(), quota().used) == (500, 500)
    assert refusal(100) is None
    assert refusal(1) is not None
