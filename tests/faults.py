"""Injects faults under load, one at a time, and compares usage history with the clients' own count.

python -m tests.faults --seed 1 --rounds 3
"""

import argparse
import http.client
import os
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from .servers import PostgreSQL, Redis
from .sites import Site, rules_file

CLIENTS = 6
SERVERS = {"gunicorn": ("-w", 2, "--threads", 4), "uvicorn": ("uvicorn",)}
RULES = rules_file({"name": "monthly", "rate": "100000000/month", "refund_on": "5xx"})
SETTLED_HISTORY = """
from contextlib import suppress
from django_ratelimit_plans import stores
from tests.servers import until

def history():
    return sum(row.used for row in UsageLine.objects.all())

with suppress(AssertionError):  # the caller reports the figures
    until(lambda: not stores.get_store().open_journals() and {least} <= history() <= {most}, 60)
print(history())
"""


class Run:
    """One site on PostgreSQL, which counts in Redis or in that database."""

    def __init__(self, running, server, store, seed):
        self.random = random.Random(seed)
        self.database = running(PostgreSQL())
        self.redis = running(Redis()) if store == "redis" else None
        self.site = Site(
            *SERVERS[server],
            database=self.database.settings,
            RATELIMIT_PLANS={"SUBJECT": "tests.project.hooks.named_in_header"},
            **({"CACHES": self.redis.caches()} if self.redis else {}),
        )
        self.site.manage("migrate")
        self.site.apply(RULES)
        running(self.site)
        self.recorded = 0

    def inject(self, fault):
        """Returns how many calls succeeded, how many a kill cut off, and what history gained."""
        done, seeds = threading.Event(), [self.random.random() for _ in range(CLIENTS)]
        with ThreadPoolExecutor(CLIENTS) as pool:
            clients = [pool.submit(self._call_until, done, random.Random(seed)) for seed in seeds]
            try:
                self.pause()
                FAULTS[fault](self)
                self.pause()
            finally:
                done.set()
        seen = sum((client.result() for client in clients), Counter())
        # Only a kill can cut off a call that was admitted. A stopping server drops those it has not begun.
        cut_off = seen["cut off"] if fault == "kill -9" else 0
        gained = self._settled_history(self.recorded + seen[200], cut_off) - self.recorded
        self.recorded += gained
        return seen[200], cut_off, gained

    def pause(self):
        """Lets the load run."""
        time.sleep(self.random.uniform(0.4, 1.2))

    def _call_until(self, done, choices):
        seen = Counter()
        while not done.is_set():
            status, subject = choices.choice([200] * 4 + [503]), f"org:{choices.randrange(20)}"
            try:
                seen[self.site.get(f"/api/plain/?status={status}", X_Subject=subject).status] += 1
            except ConnectionRefusedError:
                done.wait(0.05)
            except (OSError, http.client.HTTPException):
                seen["cut off"] += 1
        assert set(seen) <= {200, 503, "cut off"}, self.site.log
        return seen

    def _settled_history(self, least, leeway):
        """No traffic helps it along. A journal that is still open could yet add too much."""
        return int(self.site.shell(SETTLED_HISTORY.format(least=least, most=least + leeway)))


def outage(run, begin, end):
    begin()
    run.pause()
    end()


def signal_a_worker(run, number):
    os.kill(int(run.site.get("/free/").headers["X-Worker"]), number)


def restore_a_snapshot(run):
    run.redis.client.save()
    time.sleep(6)  # the load runs until the journals in the snapshot are in the ledger
    outage(run, run.redis.kill, run.redis.start)
    (run.redis.directory / "dump.rdb").unlink()


FAULTS = {
    "graceful stop": lambda run: outage(run, run.site.stop, run.site.start),
    "recycled worker": lambda run: signal_a_worker(run, signal.SIGTERM),
    "kill -9": lambda run: signal_a_worker(run, signal.SIGKILL),
    "fork": lambda run: run.site.get("/free/?fork"),
    "database restarted": lambda run: outage(run, run.database.stop, run.database.start),
    "Redis stopped": lambda run: outage(run, run.redis.kill, run.redis.start),
    "Redis frozen": lambda run: outage(run, run.redis.freeze, run.redis.thaw),
    "Redis flushed": lambda run: run.redis.client.flushall(),
    "Redis restored": restore_a_snapshot,
}
SET_UPS = {
    ("gunicorn", "redis"): list(FAULTS),
    ("gunicorn", "database"): [fault for fault in FAULTS if "Redis" not in fault],
    ("uvicorn", "redis"): ["graceful stop", "Redis frozen"],
}


def results(server, store, seed, rounds=1):
    """Each fault, with what inject() returned."""
    faults = SET_UPS[server, store] * rounds
    random.Random(seed).shuffle(faults)
    with ExitStack() as stack:
        run = Run(stack.enter_context, server, store, seed)
        for fault in faults:
            yield fault, *run.inject(fault)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    options, wrong = parser.parse_args(), 0
    for set_up in SET_UPS:
        for fault, succeeded, cut_off, gained in results(*set_up, options.seed, options.rounds):
            wrong += not succeeded <= gained <= succeeded + cut_off
            print(*set_up, f"{fault}: {succeeded} succeeded, {cut_off} cut off, history {gained}", flush=True)
    raise SystemExit(f"{wrong} faults left the history wrong." if wrong else 0)


if __name__ == "__main__":
    main()
