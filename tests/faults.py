"""Injects faults under load, singly and in pairs, and compares each bill with a replay of what clients saw.

python -m tests.faults --seed 1 --rounds 3
"""

import argparse
import http.client
import os
import random
import signal
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import count, permutations
from typing import NamedTuple

from .servers import PostgreSQL, Redis, until
from .sites import Site, rules_file

CLIENTS = 6
PAIRS_IN_A_ROUND = 6  # for each server and store
# A busy machine must not pass for an outage, since a kill during one may lose usage.
STORE_TIMEOUT = 2
# Each server's number of workers, and its options. A worker that is slow to stop must not be killed.
SERVERS = {
    "gunicorn": (2, ("-w", 2, "--threads", 4, "--graceful-timeout", 30)),
    "uwsgi": (3, ("uwsgi", "--master", "--processes", 3)),
    "uvicorn": (1, ("uvicorn",)),
}
SET_UPS = [
    ("gunicorn", "redis"),
    ("gunicorn", "database"),
    ("uwsgi", "redis"),
    ("uwsgi", "database"),
    ("uvicorn", "redis"),
]


class Plan(NamedTuple):
    calls: int
    tokens: int
    is_soft: bool


# The default plan is small and soft, so a bill that rested on guessing it would show overage.
PLANS = {
    "free": Plan(calls=3, tokens=30, is_soft=True),
    "pro": Plan(calls=10, tokens=100, is_soft=True),
    "capped": Plan(calls=20, tokens=80, is_soft=False),
    "large": Plan(calls=1_000_000, tokens=1_000_000, is_soft=False),
}
OPEN_JOURNALS = "from django_ratelimit_plans import stores; print(len(stores.get_store().open_journals()))"
QUOTAS = {"calls": {}, "tokens": {"counts": "charges"}}
RULES = (
    '[plans.free]\ndefault_for = "authenticated"\n[plans.pro]\n[plans.capped]\n[plans.large]\n'
    + rules_file(
        *(
            {"name": name, "plan": slug, "rate": f"{getattr(plan, name)}/month", "refund_on": "5xx", **fields}
            | ({"mode": "soft"} if plan.is_soft else {})
            for slug, plan in PLANS.items()
            for name, fields in QUOTAS.items()
        )
    )
)


class Customer(NamedTuple):
    subject: str
    plan: str
    calls: int  # credits, as is `tokens`
    tokens: int


class Call(NamedTuple):
    customer: Customer
    tokens: int  # what it costs if it succeeds
    status: int | None  # None if it was cut off
    worker: str | None

    def cost(self, name):
        """A 409 is a request that was admitted, and whose reservation was refused."""
        if self.status in (200, None):
            return self.tokens if name == "tokens" else 1
        return int(self.status == 409 and name == "calls")


class Bill(NamedTuple):
    used: int
    credits: int
    overage: int
    owed: int
    credits_left: int


def replay(customer, name, costs):
    """Charges one cost after another. It shares no code with the package."""
    plan = PLANS[customer.plan]
    amount_left, credits_left = getattr(plan, name), getattr(customer, name)
    used = credits = beyond = 0
    for cost in costs:
        from_amount = min(cost, amount_left)
        from_credits = min(cost - from_amount, credits_left)
        amount_left, credits_left = amount_left - from_amount, credits_left - from_credits
        used, credits, beyond = (
            used + cost,
            credits + from_credits,
            beyond + cost - from_amount - from_credits,
        )
    overage, owed = (beyond, 0) if plan.is_soft else (0, beyond)
    return Bill(used, credits, overage, owed, credits_left)


class Expected(NamedTuple):
    """The bills without and with the calls that may or may not count. They are equal if there is none."""

    customer: Customer
    name: str
    least: Bill
    most: Bill

    def allows(self, bill, may_lose_usage):
        right = replay(self.customer, self.name, [bill.used])
        # The store's counter may have kept what the ledger has lost, and usage() goes by both.
        if may_lose_usage and self.most.credits_left <= bill.credits_left <= right.credits_left:
            right = right._replace(credits_left=bill.credits_left)
        return self.least.used <= bill.used <= self.most.used and bill == right


class Outcome(NamedTuple):
    faults: tuple[str, ...]
    statuses: Counter
    billed: Counter  # the sums of all bills
    mistakes: list[str]

    def __str__(self):
        statuses = ", ".join(f"{n} {status or 'cut off'}" for status, n in self.statuses.most_common())
        billed = ", ".join(f"{self.billed[part]} {part}" for part in Bill._fields[:4])
        return "\n  WRONG ".join([f"{' + '.join(self.faults)}: {statuses}; {billed}", *self.mistakes])


class Run:
    """One site on PostgreSQL, which counts in Redis or in that database."""

    def __init__(self, running, server, store, seed):
        self.random, self.numbers = random.Random(seed), count(1)
        self.server, self.store = server, store
        self.database = running(PostgreSQL())
        self.redis = running(Redis()) if store == "redis" else None
        settings = {
            "RATELIMIT_PLANS": {
                "SUBJECT": "tests.project.hooks.named_in_header",
                "STORE_TIMEOUT": STORE_TIMEOUT,
            },
            **({"CACHES": self.redis.caches()} if self.redis else {}),
        }
        self.site = Site(*SERVERS[server][1], database=self.database.settings, **settings)
        # Customers are set up and bills are read in another process, so that no worker learns of them.
        kept_open = {**self.database.settings, "CONN_MAX_AGE": None, "CONN_HEALTH_CHECKS": True}
        self.office = Site(database=kept_open, **settings)
        self.site.manage("migrate")
        self.site.apply(RULES)
        running(self.site)
        running(self.office)
        self.customers, self.calls, self.audited = [], [], []

    def inject(self, *faults):
        """Each fault begins before any has ended, and brings customers whom no worker has seen."""
        may_lose_usage = is_the_exception(faults, self.store)
        regulars, *newcomers = (self._new_customers() for _ in range(len(faults) + 1))
        workers = self._healthy_workers()
        self.customers, self.calls = regulars, []
        done, seeds = threading.Event(), [self.random.random() for _ in range(CLIENTS)]
        with ThreadPoolExecutor(CLIENTS) as pool:
            # A refund whose note is lost leaves its charge standing, so the exception's pairs make none.
            statuses = [200] if may_lose_usage else [200, 200, 200, 503]
            clients = [pool.submit(self._call_until, done, random.Random(seed), statuses) for seed in seeds]
            try:
                self.pause()
                if self.random.random() < 0.5:
                    self.office.call("history")  # this takes in journals that will grow further
                for fault, customers in zip(faults, newcomers, strict=True):
                    FAULTS[fault].begin(self)
                    self.customers = self.customers + customers
                    self.pause()
                for fault in self.random.sample(faults, len(faults)):
                    if FAULTS[fault].end:
                        FAULTS[fault].end(self)
                        self.pause()
            finally:
                done.set()
        for client in clients:
            client.result()

        survivors = workers & self._healthy_workers()
        # Only a kill can cut off a call that was admitted. A stopping server drops those it has not begun.
        calls = [call for call in self.calls if call.status or "kill -9" in faults]
        certain = [call for call in calls if call.status and (call.worker in survivors or not may_lose_usage)]
        expected = [
            Expected(customer, name, *(self._replay(customer, name, each) for each in (certain, calls)))
            for customer in self.customers
            for name in QUOTAS
        ]
        billed, mistakes = self._audit(expected, may_lose_usage)
        if not mistakes:
            self.audited.append((faults, expected, may_lose_usage))
        mistakes += self._wrong_answers(faults)
        if self.redis and "kill -9" in faults:  # or the next fault of Redis would make the exception of it
            until(lambda: self.office.shell(OPEN_JOURNALS) == "0", 60)
        return Outcome(faults, Counter(call.status for call in self.calls), billed, mistakes)

    def finish(self):
        """A bill that was right must still be, after the later faults and the workers' last writes."""
        self.site.stop()
        billed, mistakes = Counter(), []
        for faults, expected, may_lose_usage in self.audited:
            sums, wrong = self._audit(expected, may_lose_usage, seconds=0)
            billed += sums
            mistakes += [f"after {' + '.join(faults)}, {mistake}" for mistake in wrong]
        return Outcome(("all bills again",), Counter(), billed, mistakes)

    def pause(self):
        """Lets the load run, for longer on a busy machine."""
        enough = len(self.calls) + 30
        time.sleep(self.random.uniform(0.3, 0.8))
        until(lambda: len(self.calls) >= enough or self.site.process.poll() is not None, 60)

    def _new_customers(self):
        customers = []
        for plan in PLANS:
            credits = self.random.choice([0, 4, 12, 40])
            customer = Customer(f"org:{next(self.numbers)}", plan, credits, credits * 10)
            if plan != "free":
                self.office.call("set_plan", customer.subject, plan)
            for name in QUOTAS if credits else ():
                self.office.call("grant", customer.subject, name, getattr(customer, name))
            customers.append(customer)
        return customers

    def _healthy_workers(self):
        """Waits until all have found the store again, so that one fault does not overlap the next."""

        def ask():
            responses = self.site.from_each_worker(SERVERS[self.server][0], "/free/store/")
            is_healthy = all(each.status == 200 for each in (*responses, self.office.get("/free/store/")))
            return is_healthy and {each.headers["X-Worker"] for each in responses}

        return until(ask, 60)

    def _call_until(self, done, choices, statuses):
        while not done.wait(0.02):
            customer, (path, tokens) = choices.choice(self.customers), some_work(choices)
            try:
                response = self.site.get(
                    f"{path}&status={choices.choice(statuses)}", X_Subject=customer.subject
                )
                self.calls.append(Call(customer, tokens, response.status, response.headers["X-Worker"]))
            except ConnectionRefusedError:
                pass
            except (OSError, http.client.HTTPException):
                self.calls.append(Call(customer, tokens, None, None))

    @staticmethod
    def _replay(customer, name, calls):
        return replay(customer, name, [call.cost(name) for call in calls if call.customer == customer])

    def _wrong_answers(self, faults):
        """No fault may fail a request, or refuse a customer who cannot have run out."""
        usual = {200, 503} | ({None} if ENDING_A_WORKER.intersection(faults) else set())
        wrong = Counter(
            (call.customer, call.status or "no answer")
            for call in self.calls
            if call.status not in usual and not (call.status in (409, 429) and call.customer.plan == "capped")
        )
        return [f"{customer} got {status}, {times} times" for (customer, status), times in wrong.items()]

    def _audit(self, expected, may_lose_usage, seconds=30):
        """What only a worker has a note of comes with its next write. No traffic helps that along."""
        deadline = time.monotonic() + seconds
        while True:
            bills = self._bills({each.customer.subject for each in expected})
            pairs = [(each, bills[each.customer.subject, each.name]) for each in expected]
            mistakes = [
                f"{each.name} of {each.customer}: {bill}, not {each.least}"
                + (f" to {each.most}" if each.most != each.least else "")
                for each, bill in pairs
                if not each.allows(bill, may_lose_usage)
            ]
            if not mistakes or time.monotonic() > deadline:
                return sum((Counter(bill._asdict()) for _, bill in pairs), Counter()), mistakes
            time.sleep(0.5)

    def _bills(self, subjects):
        parts, bills = defaultdict(Counter), {}
        for row in self.office.call("history"):
            parts[row["subject"], row["name"]].update({part: row[part] for part in Bill._fields[:4]})
        for subject in subjects:
            for item in self.office.call("usage", subject):
                sums = parts[subject, item["name"]]
                bills[subject, item["name"]] = Bill(*(sums[p] for p in Bill._fields[:4]), item["credits"])
        return bills


def some_work(choices):
    """A path, and the tokens that it costs."""
    amount = choices.randint(10, 40)
    less = choices.randrange(amount)
    # The work takes a moment, so that faults come between a reservation and its settlement.
    reserving = f"/api/metered/?amount={amount}&seconds={choices.choice([0, 0.01, 0.04])}"
    return choices.choice(
        [
            ("/api/plain/?", 0),
            (f"/api/plain/?charge={amount}", amount),
            (reserving, amount),
            (f"{reserving}&give_back", 0),
            (f"{reserving}&settle={less}", less),
            (f"{reserving}&settle={less // 4}", less // 4),
            (f"{reserving}&settle={amount + 5}", amount + 5),
        ]
    )


class Fault(NamedTuple):
    begin: Callable[[Run], object]
    end: Callable[[Run], object] | None = None  # None if it takes only a moment


def signal_a_worker(run, number):
    worker = int(run.site.get("/free/").headers["X-Worker"])
    os.kill(worker, number)
    until(lambda: not is_running(worker), 60)


def is_running(process_id):
    with suppress(ProcessLookupError):
        os.kill(process_id, 0)
        return True
    return False


def recycle_a_worker(run):
    signal_a_worker(run, signal.SIGHUP if run.server == "uwsgi" else signal.SIGTERM)


def freeze_redis(run):
    run.redis.freeze()
    time.sleep(STORE_TIMEOUT)  # workers give up on calls that Redis will yet carry out


def save_and_stop_redis(run):
    run.redis.client.save()
    time.sleep(6)  # the load runs until the journals in the snapshot are in the ledger
    run.redis.kill()


def restore_redis(run):
    run.redis.start()
    run.redis.client.ping()
    (run.redis.directory / "dump.rdb").unlink()


FAULTS = {
    "graceful stop": Fault(lambda run: run.site.stop(), lambda run: run.site.start()),
    "recycled worker": Fault(recycle_a_worker),
    "kill -9": Fault(lambda run: signal_a_worker(run, signal.SIGKILL)),
    "fork": Fault(lambda run: run.site.get("/free/?fork")),
    "database restarted": Fault(lambda run: run.database.stop(), lambda run: run.database.start()),
    "Redis stopped": Fault(lambda run: run.redis.kill(), lambda run: run.redis.start()),
    "Redis frozen": Fault(freeze_redis, lambda run: run.redis.thaw()),
    "Redis flushed": Fault(lambda run: run.redis.client.flushall()),
    "Redis restored": Fault(save_and_stop_redis, restore_redis),
}
OF_ONE_WORKER = {"recycled worker", "kill -9", "fork"}
ENDING_A_WORKER = {"graceful stop", "recycled worker", "kill -9"}
OF_REDIS = {fault for fault in FAULTS if "Redis" in fault}


def is_the_exception(faults, store):
    """Whether a worker may end while the store lacks its notes, or start where it can read no rules.

    Such a pair must bill all that the other workers have admitted, and must over-bill nothing.
    """
    if store == "redis":
        return "kill -9" in faults and not OF_REDIS.isdisjoint(faults)
    return "database restarted" in faults and not ENDING_A_WORKER.isdisjoint(faults)


def single_faults(server, store):
    """uvicorn runs as one process, which nothing would replace."""
    impossible = (OF_REDIS if store != "redis" else set()) | (OF_ONE_WORKER if server == "uvicorn" else set())
    return [(fault,) for fault in FAULTS if fault not in impossible]


def pairs_of_faults(server, store):
    """Redis has one fault at a time, and a site that has stopped has no worker."""
    return [
        (first, second)
        for (first,), (second,) in permutations(single_faults(server, store), 2)
        if not ({first, second} <= OF_REDIS or (first == "graceful stop" and second in OF_ONE_WORKER))
    ]


def outcomes(server, store, seed, schedule):
    """One for each item of the schedule, which is one fault or two, and a last one for all bills."""
    with ExitStack() as stack:
        run = Run(stack.enter_context, server, store, seed)
        for faults in schedule:
            yield run.inject(*faults)
        yield run.finish()


def long_schedule(server, store, seed, rounds):
    """Each round has every fault alone, and some pairs. No pair comes again until all have come."""
    choices, pairs = random.Random(f"{seed} {server} {store}"), pairs_of_faults(server, store)
    choices.shuffle(pairs)
    schedule = single_faults(server, store) * rounds + (pairs * rounds)[: PAIRS_IN_A_ROUND * rounds]
    choices.shuffle(schedule)
    return schedule


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--server", choices=SERVERS, help="only this one")
    parser.add_argument("--store", choices=["redis", "database"], help="only this one")
    options, wrong = parser.parse_args(), 0
    for server, store in SET_UPS:
        if options.server in (None, server) and options.store in (None, store):
            schedule = long_schedule(server, store, options.seed, options.rounds)
            for outcome in outcomes(server, store, options.seed, schedule):
                wrong += bool(outcome.mistakes)
                print(server, store, outcome, flush=True)
    raise SystemExit(f"{wrong} faults left a bill or an answer wrong." if wrong else 0)


if __name__ == "__main__":
    main()
