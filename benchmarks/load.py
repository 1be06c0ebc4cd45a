"""Requests a second and p99 through real servers, under wrk, with and without three limits."""

import os
import re
import subprocess
from contextlib import ExitStack
from statistics import median

from tests.sites import Site

from .timing import set_up, table, verdict

set_up()

from django_ratelimit_plans.models import Endpoint, Limit

SERVERS = {"gunicorn": ((), "/api/items/", 0.85), "uvicorn": (("uvicorn",), "/api/async/", 0.92)}


MIDDLEWARE = ["", "benchmarks.floor.middleware", "django_ratelimit_plans.middleware.RateLimitMiddleware"]
RUNS = 7
MILLISECONDS = {"us": 0.001, "ms": 1, "s": 1000}


class BenchSite(Site):
    def __init__(self, options, middleware):
        super().__init__(*options)
        self.env = {**os.environ, "PYTHONPATH": self.env["PYTHONPATH"], "BENCH_MIDDLEWARE": middleware}


def wrk(url):
    """Requests a second, and the 99th percentile in milliseconds."""
    output = subprocess.check_output(["wrk", "-t1", "-c8", "-d2s", "--latency", url], text=True)
    assert "Non-2xx" not in output, output
    value, unit = re.search(r"99%\s+([\d.]+)(\w+)", output).groups()
    return float(re.search(r"Requests/sec:\s+(\S+)", output)[1]), float(value) * MILLISECONDS[unit]


endpoint = Endpoint.objects.create(slug="default", paths="/api/*")
for unit in "mhd":
    Limit.objects.create(name=unit, endpoint=endpoint, rate=f"10,000,000/{unit}")
rows, verdicts = [], []
for name, (options, path, target) in SERVERS.items():
    with ExitStack() as stack:
        sites = [stack.enter_context(BenchSite(options, middleware)) for middleware in MIDDLEWARE]
        assert ["RateLimit" in site.get(path).headers for site in sites] == [False, False, True]
        runs = [[wrk(site.url + path) for site in sites] for _ in range(RUNS)]
    for index, label in enumerate(["bare", "one PING", "three limits"]):
        rate, p99 = map(median, zip(*[run[index] for run in runs], strict=True))
        ratio = median(run[index][0] / run[0][0] for run in runs)
        rows.append([f"{name}, {label}", f"{rate:,.0f}", f"{p99:.1f}", f"{ratio:.2f}"])
    ratio = median(run[2][0] / run[1][0] for run in runs)
    verdicts.append(verdict(f"Throughput, three limits / one PING, {name}", ratio, target, at_least=True))
table(["One worker", "Requests/s", "p99 ms", "Ratio to bare"], *rows)
table(["Case", "Ratio", "Target", ""], *verdicts)
