"""How much billing reads and writes. It counts statements and rows, and times nothing."""

import tracemalloc
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_ratelimit_plans import charge, set_subscription, statements, testing
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.models import Assignment, Limit, UsageLine
from django_ratelimit_plans.quotas.ledger import writing
from tests.shortcuts import command, endpoint, limit, plan

from .helpers import ME, at, total


@pytest.fixture(autouse=True)
def clock(db, redis, monkeypatch):
    monkeypatch.setattr(writer, "write_in_background", lambda: None)  # so stop() writes, in this thread
    with testing.clock(at("2027-03-15 12:00")) as frozen:
        yield frozen


def subscribers(count, first=0):
    """Each has an anchor of their own."""
    ids, start, pro = [f"org:{n}" for n in range(first, first + count)], at("2027-03-01"), plan("pro")
    Assignment.objects.bulk_create(
        Assignment(subject=each, plan=pro, anchor=start + timedelta(seconds=n)) for n, each in enumerate(ids)
    )
    return ids


def statements_of(job):
    with CaptureQueriesContext(connection) as queries:
        job()
    return [each["sql"] for each in queries]


def test_nothing_large_is_kept_for_a_subscriber_among_many_limits():
    on = endpoint()
    Limit.objects.bulk_create(Limit(name=f"n{n}", endpoint=on, rate="100/month") for n in range(1000))
    first, *others = subscribers(51)
    charge(first, "n7", 1)
    tracemalloc.start()
    for each in others:
        charge(each, "n7", 1)
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept / len(others) < 20_000  # a set of these limits takes over 300 KB


def test_closing_takes_as_many_statements_for_any_few_subscribers(clock):
    limit("100/month", "tokens")
    counts = []
    for ids in (subscribers(3), subscribers(30, first=3)):
        for days in (0, 25):
            with testing.clock(clock.now() + timedelta(days=days)):
                for each in ids:
                    charge(each, "tokens", 1)
                writer.stop()
        with testing.clock(clock.now() + timedelta(days=25)):
            counts.append(len(statements_of(statements)))
            assert sum(each.subject in ids for each in statements()) == len(ids)
    assert counts[0] == counts[1]


def test_a_write_reads_no_earlier_day(clock, monkeypatch):
    limit("100/month", "tokens")
    for _ in range(5):
        charge(ME, "tokens", 1)
        writer.stop()
        clock.advance(86_400)
    UsageLine.objects.update(used=1000)  # a write that read these would take them into its total
    charge(ME, "tokens", 1)
    writer.stop()
    assert UsageLine.objects.latest("at").account.share == 0.06


def test_prune_reads_about_as_many_lines_as_it_deletes(clock, monkeypatch):
    limit("100/month", "tokens")
    for _ in range(14 * 6):
        charge(ME, "tokens", 1)
        writer.stop()
        clock.advance(5 * 86_400)
    read, read_grants = [], writing.read_grants
    monkeypatch.setattr(writing, "read_grants", lambda some: (read.extend(some[0].lines), read_grants(some)))
    command("prune")
    assert (len(read), total("used")) == (4, 14 * 6 - 4)


@pytest.mark.skipif(connection.vendor != "sqlite", reason="Each database begins a transaction its own way.")
@pytest.mark.parametrize(
    ("job", "expected"),
    [
        (lambda: set_subscription(ME, "pro", quantity=2), 8),
        (lambda: (charge("org:2", "tokens", 1), writer.stop()), 20),
    ],
    ids=["set_subscription", "a lone charge and its write"],
)
def test_the_statements_of_a_call(job, expected):
    limit("100/month", "tokens", of="pro")
    set_subscription(ME, "pro")
    charge(ME, "tokens", 1)
    writer.stop()
    found = statements_of(job)
    assert len(found) == expected, found
