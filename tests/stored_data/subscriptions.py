"""Subscribers with anchors, seats, caps, references and statements. It calls only documented names."""

import json
from dataclasses import asdict
from datetime import timedelta
from io import StringIO

from django.core.management import call_command

from django_ratelimit_plans import (
    charge,
    grant,
    history,
    revoke,
    set_overage_cap,
    set_override,
    set_subscription,
    statements,
    subscription,
    usage,
)
from django_ratelimit_plans.models import Limit

RULES = """
[plans.team]

[[limits]]
name = "words"
endpoint = "work"
plan = "team"
rate = "100/month"
counts = "charges"
mode = "soft"
per_seat = true
max_overage = 900
"""

# What each customer uses a day.
DAILY = {"org:anchored": 8, "org:seats": 30, "org:expiring": 12, "org:capped": 15, "org:raised-words": 9}
RENAMED_ON = 20


def play_day(day, clock):
    """Is called once on each of billing.py's days."""
    name = "words" if day < RENAMED_ON else "phrases"
    if day == 0:
        subscribe(clock.now())
    elif day == 8:
        edit_limit("words", rate="10/month")
    elif day == 11:
        call_command("ratelimit", "revisions", stdout=(revisions := StringIO()))
        mistake = revisions.getvalue().split()[0]
        call_command("ratelimit", "undo", mistake, "--correct-usage", stdout=StringIO())
    elif day == RENAMED_ON:
        edit_limit("words", name="phrases")
    elif day == 33:
        next(statements("org:seats")).mark_invoiced("in_1")
        list(statements())
        revoke("org:expiring", name, "bought")
        grant("org:expiring", name, 70, reference="gift", expires_at=clock.now() + timedelta(days=20))
    for subject, amount in DAILY.items():
        charge(subject, name, amount, reference=f"job-{day}" if subject == "org:anchored" else None)


def subscribe(now):
    for subject in DAILY:
        anchor = now - timedelta(hours=5, seconds=7)
        set_subscription(subject, "team", anchor=anchor, quantity=3 if subject == "org:seats" else 1)
    grant("org:expiring", "words", 90, reference="trial", expires_at=now + timedelta(days=14))
    grant("org:expiring", "words", 500, reference="bought")
    set_overage_cap("org:capped", "words", 40)
    set_override("org:raised-words", "words", "150/month")


def edit_limit(old_name, **fields):
    row = Limit.objects.get(name=old_name)
    vars(row).update(fields)
    row.save()


def work_unwritten():
    charge("org:seats", "phrases", 21)
    charge("org:capped", "phrases", 6)


def figures():
    """All that a user can read of these customers, as JSON has it."""
    found = {
        "days": [row for subject in DAILY for row in history(subject)],
        "statements": [asdict(each) for subject in DAILY for each in statements(subject)],
        "usage": [asdict(item) for subject in DAILY for item in usage(subject) if item.name == "phrases"],
        "subscriptions": [asdict(subscription(subject)) for subject in DAILY],
    }
    for item in found["usage"]:
        item.pop("billing_period_overage", None)  # version 0.3.0 had no such field
    return json.loads(json.dumps(found, default=str))
