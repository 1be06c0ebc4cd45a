"""Closing a month of 10,000 and of 100,000 customers, each in a process of its own."""

import os
import subprocess
import sys
from time import perf_counter

from .timing import set_up, table, verdict

set_up()

from django.db import connection

from django_ratelimit_plans.models import Statement, UsageAccount

from .ledger import add_customers

DAYS = 10  # of use in the month
CLOSE = """
from datetime import UTC, datetime
from django_ratelimit_plans import statements, testing
with testing.clock(datetime(2030, 2, 2, tzinfo=UTC)):
    print(sum(statement.overage for statement in statements(invoiced=False)))
"""


def close(customers):
    """The seconds that it takes to close and read them, and the peak memory in MB."""
    connection.cursor().execute(f"DELETE FROM {Statement._meta.db_table}")
    UsageAccount.objects.update(stated_until=0)
    command = [sys.executable, "-m", "django", "shell", "-v0", "-c", CLOSE]
    began, process = perf_counter(), subprocess.Popen(command, stdout=subprocess.PIPE)
    assert int(process.stdout.read()) == customers * (DAYS * 15 - 100)
    memory = os.wait4(process.pid, 0)[2].ru_maxrss / 1024
    return perf_counter() - began, memory


start_up, _ = close(0)
results, filled = [], 0
for size in (10_000, 100_000):
    add_customers(range(filled, size), DAYS, used_a_day=15)
    seconds, memory = close(filled := size)
    results.append((seconds - start_up, memory))
(few_seconds, few_memory), (seconds, memory) = results
table(
    ["100,000 customers / 10,000", "Ratio", "Target", ""],
    verdict(f"Time ({seconds:.1f} / {few_seconds:.1f} s)", seconds / few_seconds, 12),
    verdict(f"Peak memory ({memory:.0f} / {few_memory:.0f} MB)", memory / few_memory, 1.05),
)
