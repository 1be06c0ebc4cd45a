"""Exporting 100,000 and 1,000,000 rows of history, each in a process of its own."""

import os
import subprocess
import sys
from time import perf_counter

from .timing import set_up, table, verdict

set_up()

from django.db import connection

DAYS = 100
ACCOUNTS = """
WITH RECURSIVE numbers (n) AS (SELECT {first} UNION ALL SELECT n + 1 FROM numbers WHERE n < {last})
INSERT INTO django_ratelimit_plans_usageaccount (id, tag, name, subject)
SELECT n + 1, n, 'monthly', 'user:' || n FROM numbers
"""
LINES = """
WITH RECURSIVE numbers (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n < {days} - 1),
days (day) AS (SELECT date('2030-01-01', '+' || n || ' days') FROM numbers)
INSERT INTO django_ratelimit_plans_usageline (account_id, counter, day, at, sequence, counts_from,
  period_start, period_end, amount, is_soft, grants, is_lifted, used, refunded, paid_by)
SELECT id, 'monthly', day, strftime('%s', day) * 1000, 0, 0, strftime('%s', day, 'start of month') * 1000,
  strftime('%s', day, 'start of month', '+1 month') * 1000, 100, 1, 0, 0, 7, 0, ''
FROM django_ratelimit_plans_usageaccount, days WHERE id > {first}
"""


def export(rows):
    """The seconds that it takes, and its peak memory in MB."""
    command = [
        sys.executable,
        "-m",
        "django",
        "ratelimit",
        "export-usage",
        "--from=2030-01-01",
        "--to=2030-12-31",
    ]
    began, process = perf_counter(), subprocess.Popen(command, stdout=subprocess.PIPE)
    assert sum(1 for _ in process.stdout) == rows + 1
    return perf_counter() - began, os.wait4(process.pid, 0)[2].ru_maxrss / 1024


start_up, _ = export(0)
results, filled = [], 0
for size in (100_000, 1_000_000):
    for sql in (ACCOUNTS, LINES):
        connection.cursor().execute(sql.format(first=filled // DAYS, last=size // DAYS - 1, days=DAYS))
    seconds, memory = export(filled := size)
    results.append((seconds - start_up, memory))
(few_seconds, few_memory), (seconds, memory) = results
table(
    ["1,000,000 rows / 100,000", "Ratio", "Target", ""],
    verdict(f"Time ({seconds:.1f} / {few_seconds:.1f} s)", seconds / few_seconds, 12),
    verdict(f"Peak memory ({memory:.0f} / {few_memory:.0f} MB)", memory / few_memory, 1.05),
)
