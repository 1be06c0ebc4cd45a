"""Customers with credits, overage, resets and new billing days. It calls only documented names."""

from contextlib import suppress
from datetime import timedelta
from io import StringIO

from django.core.management import call_command

from django_ratelimit_plans import (
    LimitExceeded,
    charge,
    grant,
    history,
    reserve,
    reset,
    set_plan,
    usage,
)
from django_ratelimit_plans.models import Limit

from . import subscriptions
from .scenario import START

RULES = """
[endpoints.work]

[[limits]]
name = "units"
endpoint = "work"
plan = "free"
rate = "100/month"
counts = "charges"

[[limits]]
name = "units"
endpoint = "work"
plan = "pro"
rate = "300/month"
counts = "charges"
mode = "soft"

[[limits]]
name = "prepaid"
endpoint = "work"
rate = "0/month"
counts = "charges"
"""
DAYS = 40  # of use, which end as scenario.py's traffic begins
BEGINS = START - timedelta(days=DAYS)
# What each customer uses a day.
DAILY = {
    "org:credits": 9,
    "org:overage": 40,
    "org:both": 45,
    "org:reset": 50,
    "org:reset-last": 7,
    "org:later-day": 60,
    "org:earlier-day": 20,
    "org:upgraded": 12,
}
CUSTOMERS = [*DAILY, "org:pruned", "org:past-the-limit"]


def play(clock):
    clock.advance(timedelta(days=-500))
    grant("org:pruned", "prepaid", 50)
    charge("org:pruned", "prepaid", 20)
    clock.advance(timedelta(days=500))
    for subject in ("org:overage", "org:both", "org:reset", "org:later-day", "org:earlier-day"):
        set_plan(subject, "pro")
    grant("org:credits", "units", 250, reference="pay_1")
    grant("org:reset", "units", 900)
    for day in range(DAYS):
        for subject, amount in DAILY.items():
            with suppress(LimitExceeded), reserve(subject, "units", amount + 5) as reservation:
                reservation.settle(amount)
        clock.advance(3600)
        change_terms(day)
        subscriptions.play_day(day, clock)
        clock.advance(86_400 - 3600)
    charge("org:past-the-limit", "units", 140)
    charge("org:pruned", "wallet", 5)


def change_terms(day):
    """Day 27 is the first of March."""
    if day == 30:
        grant("org:both", "units", 120, reference="pay_2")
        grant("org:credits", "units", 30, reference="pay_3")
    elif day == 35:
        reset("org:reset", "units")
        charge("org:reset", "units", 11)
        set_plan("org:later-day", "pro", quota_day=5)
        set_plan("org:earlier-day", "pro", quota_day=20)
        grant("org:upgraded", "units", 40)
    elif day == 38:
        set_plan("org:upgraded", "pro")
    elif day == 39:
        reset("org:reset-last")
        renamed = Limit.objects.get(name="prepaid")
        renamed.name = "wallet"
        renamed.save()


def work_unwritten():
    """What a worker admits just before it is killed, so that only its journal has it."""
    charge("org:overage", "units", 13)
    charge("org:pruned", "wallet", 3)
    with reserve("org:upgraded", "units", 9) as reservation:
        reservation.settle(4)


def figures():
    """All that a user can read of history and balances."""
    dates = ["--from", "2027-01-01", "--to", "2027-12-31"]
    call_command("ratelimit", "export-usage", *dates, "--by", "period", stdout=(periods := StringIO()))
    return {
        "days": [
            [row.subject, row.name, str(row.day), row.used, row.overage, row.credits] for row in history()
        ],
        "periods": [line.replace('"', "").split(",")[:8] for line in periods.getvalue().splitlines()],
        "balances": [
            [
                subject,
                item.name,
                item.limit,
                item.used,
                item.remaining,
                item.credits,
                item.overage,
                item.reset,
            ]
            for subject in CUSTOMERS
            for item in usage(subject)
            if item.name in ("units", "wallet")
        ],
    }
