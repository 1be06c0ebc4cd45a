"""Exporting 100,000 and 1,000,000 rows of history, each in a process of its own."""

import os
import subprocess
import sys
from time import perf_counter

from .timing import set_up, table, verdict

set_up()

from .ledger import add_customers

DAYS = 100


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
    add_customers(range(filled // DAYS, size // DAYS), DAYS, used_a_day=7)
    seconds, memory = export(filled := size)
    results.append((seconds - start_up, memory))
(few_seconds, few_memory), (seconds, memory) = results
table(
    ["1,000,000 rows / 100,000", "Ratio", "Target", ""],
    verdict(f"Time ({seconds:.1f} / {few_seconds:.1f} s)", seconds / few_seconds, 12),
    verdict(f"Peak memory ({memory:.0f} / {few_memory:.0f} MB)", memory / few_memory, 1.05),
)
