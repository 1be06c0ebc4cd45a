"""Requests a second and p99 through real servers, under wrk, with and without three limits."""

import os
import re
import subprocess
from statistics import median

from tests.sites import Site

from .timing import set_up, table, verdict

set_up()

from django_ratelimit_plans.models import Endpoint, Limit

SERVERS = {"gunicorn": ((), "/api/items/", 0.75), "uvicorn": (("uvicorn",), "/api/async/", 0.8)}


class BenchSite(Site):
    def __init__(self, options, limited):
        super().__init__(*options)
        self.env = {**os.environ, "PYTHONPATH": self.env["PYTHONPATH"]} | (
            {} if limited else {"WITHOUT_LIMITER": "1"}
        )


def wrk(url):
    output = subprocess.check_output(["wrk", "-t1", "-c8", "-d4s", "--latency", url], text=True)
    assert "Non-2xx" not in output, output
    value, unit = re.search(r"99%\s+([\d.]+)(\w+)", output).groups()
    return float(re.search(r"Requests/sec:\s+(\S+)", output)[1]), float(value) * {
        "us": 0.001,
        "ms": 1,
        "s": 1000,
    }[unit]


endpoint = Endpoint.objects.create(slug="default", paths="/api/*")
for unit in "mhd":
    Limit.objects.create(name=unit, endpoint=endpoint, rate=f"10,000,000/{unit}")
rows = []
for name, (options, path, target) in SERVERS.items():
    with BenchSite(options, False) as bare, BenchSite(options, True) as limited:
        assert ["RateLimit" in site.get(path).headers for site in (bare, limited)] == [False, True]
        runs = [(*wrk(bare.url + path), *wrk(limited.url + path)) for _ in range(3)]
    rate, p99, our_rate, our_p99 = map(median, zip(*runs, strict=True))
    rows.append(
        [
            name,
            f"{rate:,.0f}",
            f"{our_rate:,.0f}",
            f"{p99:.1f}",
            f"{our_p99:.1f}",
            *verdict("", our_rate / rate, target, at_least=True)[1:],
        ]
    )
table(["One worker", "Requests/s, bare", "Limited", "p99 ms, bare", "Limited", "Ratio", "Target", ""], *rows)
