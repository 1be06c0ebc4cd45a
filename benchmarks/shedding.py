"""Paying customers' requests through gunicorn, while free ones arrive at three times its capacity."""

import asyncio
import os
import random
from statistics import quantiles
from time import perf_counter

from tests.manual import sample
from tests.sites import Site, rules_file

from .timing import table, verdict

WORKERS, THREADS, VIEW_SECONDS = 2, 8, 0.2
CAPACITY = WORKERS * THREADS / VIEW_SECONDS  # requests a second
RATES = {"free": 3 * CAPACITY, "pro": CAPACITY / 4}
SECONDS, TIMEOUT = 15, 5
PLANS = '[plans.free]\ndefault_for = "authenticated"\n[plans.pro]\n' + rules_file()


async def fetch(port, plan, start):
    """The status, or 0 if the client gave up, and the seconds that it waited."""
    await asyncio.sleep(start)
    began, writer = perf_counter(), None
    try:
        async with asyncio.timeout(TIMEOUT):
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            headers = f"Host: localhost\r\nX-Subject: org:{plan}\r\nConnection: close"
            writer.write(f"GET /api/plain/?work={VIEW_SECONDS} HTTP/1.1\r\n{headers}\r\n\r\n".encode())
            status = int((await reader.readline()).split()[1])
    except TimeoutError:
        status = 0
    finally:
        if writer:
            writer.close()
    return status, perf_counter() - began


async def send(port, plan):
    """Requests arrive at random moments, whether or not earlier ones have been answered."""
    dice = random.Random(plan)
    starts = [dice.uniform(0, SECONDS) for _ in range(int(RATES[plan] * SECONDS))]
    return await asyncio.gather(*(fetch(port, plan, start) for start in starts))


async def send_all(port):
    return await asyncio.gather(*(send(port, plan) for plan in RATES))


def measure(rules):
    site = Site(
        *("--workers", WORKERS, "--threads", THREADS),
        CACHES={"default": {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": os.environ["REDIS_URL"]}},
        RATELIMIT_PLANS={"SUBJECT": "tests.project.hooks.named_in_header"},
    )
    site.manage("migrate")
    site.apply(PLANS + rules)
    site.manage("ratelimit", "set-plan", "org:pro", "pro")
    with site:
        site.tally("/api/plain/", 64, 8, X_Subject="org:pro")  # so that every worker has loaded
        return asyncio.run(send_all(site.port))


def served(answers):
    return sum(status == 200 for status, _ in answers) / len(answers)


rows = []
for label, rules in {"Without": "", "With": sample("docs/recipes.md", '"capacity"', "toml")}.items():
    free, pro = measure(rules)
    percentiles = quantiles([seconds * 1000 for _, seconds in pro], n=100, method="inclusive")
    waits = [f"{ms:,.0f}" if ms < TIMEOUT * 1000 else "gave up" for ms in (percentiles[49], percentiles[98])]
    rows.append([label, f"{served(pro):.1%}", *waits, f"{served(free):.1%}"])
table(["Shedding", "Pro served", "Pro median ms", "Pro p99 ms", "Free served"], *rows)
table(
    ["Case", "Ratio", "Target", ""], verdict("Pro requests served / sent", served(pro), 0.99, at_least=True)
)
