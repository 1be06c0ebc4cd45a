"""Requests a second and p99 through real servers, under wrk, with and without three limits."""

from contextlib import ExitStack
from statistics import median

from .timing import set_up, table, verdict
from .wrk import BenchSite, wrk

set_up()

from django_ratelimit_plans.models import Endpoint, Limit

SERVERS = {"gunicorn": ((), "/api/items/", 0.85), "uvicorn": (("uvicorn",), "/api/async/", 0.92)}


MIDDLEWARE = ["", "benchmarks.floor.middleware", "django_ratelimit_plans.middleware.RateLimitMiddleware"]
RUNS = 7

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
