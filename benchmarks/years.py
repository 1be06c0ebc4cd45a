"""What a yearly quota costs in its twelfth month, against its first.

It counts all the processor time, the writer's included. Each customer calls once a day, and the days that are
timed include the first of a month, when the ledger sums up the year so far.
"""

import gc
import os
from collections import Counter
from contextlib import contextmanager
from datetime import UTC, datetime
from time import process_time

from .timing import requests, set_up, table, verdict

set_up()

from django.contrib.auth.models import User

from django_ratelimit_plans import set_subscription, statements, testing
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.models import Endpoint, Limit, Plan

from .contenders import our_middleware

CUSTOMERS = int(os.environ.get("CUSTOMERS", 200))  # in each group
# By the month of their contract that is timed. The thirteenth is the first of a second year.
ANCHORS = {
    13: datetime(2030, 1, 15, tzinfo=UTC),
    12: datetime(2030, 2, 15, tzinfo=UTC),
    1: datetime(2031, 1, 15, tzinfo=UTC),
}
START, END = ANCHORS[1], datetime(2031, 2, 15, tzinfo=UTC)
PKS = {month: range(n * CUSTOMERS + 1, (n + 1) * CUSTOMERS + 1) for n, month in enumerate(ANCHORS)}
seconds = Counter()


@contextmanager
def timed(*case):
    if clock.now() >= START:
        gc.collect()  # or a full collection would fall to one group by chance
    began = process_time()
    yield
    seconds[case] += process_time() - began


def call(month):
    batch = requests("/api/items/", CUSTOMERS, True, CUSTOMERS, PKS[month][0] - 1)
    with timed("calls", month):
        assert {handler(request).status_code for request in batch} == {200}
        writer.stop()


with testing.clock(ANCHORS[13].replace(hour=12)) as clock:
    endpoint, plan = Endpoint.objects.create(slug="api", paths="/api/*"), Plan.objects.create(slug="pro")
    Limit.objects.create(name="calls", endpoint=endpoint, plan=plan, rate="12,000/year")
    handler = our_middleware()
    while (today := clock.now().replace(hour=0)) < END:
        for month in (month for month, anchor in ANCHORS.items() if anchor == today):
            for user in User.objects.bulk_create(User(pk=pk, username=f"user{pk}") for pk in PKS[month]):
                set_subscription(user, plan, anchor=today)
        running = [month for month, anchor in ANCHORS.items() if anchor <= today]
        for month in running[:: 1 if today.day % 2 else -1]:  # so that no group always goes first
            call(month)
        if today == START:  # the first day is left out, since a new customer's rows are made then
            list(statements())
            seconds.clear()
        clock.advance(86_400)
    for month, pks in PKS.items():
        with timed("closing", month):
            assert all(list(statements(f"user:{pk}"))[-1].end == END for pk in pks)

table(
    ["A yearly quota", "Ratio", "Target", ""],
    verdict("In its twelfth month / in its first", seconds["calls", 12] / seconds["calls", 1], 1.1),
    verdict(
        "Closing its twelfth month / the first of its next year",
        seconds["closing", 12] / seconds["closing", 13],
        1.1,
    ),
)
