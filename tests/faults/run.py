"""Putting one site through faults."""

import random
import time
from collections import Counter
from contextlib import ExitStack
from typing import NamedTuple

from ..servers import PostgreSQL, Redis, until
from ..sites import Site
from .audit import Witness, audit
from .kinds import ENDING_A_WORKER, FAULTS, REDIS_IS_DOWN, STORE_TIMEOUT, is_the_exception
from .load import Load
from .office import RULES, Office
from .replay import PLANS, Bill

# Each server's number of workers, and its options. A worker that is slow to stop must not be killed.
SERVERS = {
    "gunicorn": (2, ("-w", 2, "--threads", 4, "--graceful-timeout", 30)),
    "uwsgi": (3, ("uwsgi", "--master", "--processes", 3)),
    "uvicorn": (1, ("uvicorn",)),
}
UNWRITTEN = """
from django_ratelimit_plans.quotas.ledger import reading
print(len(reading._unwritten(reading.read_journals())))
"""
DATABASE = "database restarted"
BEFORE, AFTER = "before the database stops", "after the database is back"


class Outcome(NamedTuple):
    faults: tuple[str, ...]
    statuses: Counter
    billed: Counter  # the sums of all bills
    drawn: Counter
    in_bills: Counter  # those of the drawn events without which a bill would have been another
    mistakes: list[str]

    def __str__(self):
        statuses = ", ".join(f"{n} {status or 'cut off'}" for status, n in self.statuses.most_common())
        billed = ", ".join(f"{self.billed[part]} {part}" for part in Bill._fields[:4])
        drawn, in_bills = (
            ", ".join(f"{n} {what}" for what, n in sorted(each.items()) if n) or "none"
            for each in (self.drawn, self.in_bills)
        )
        summary = f"{' + '.join(self.faults)}: {statuses}; {billed}\n  drawn: {drawn}\n  in bills: {in_bills}"
        return "\n  WRONG ".join([summary, *self.mistakes])


class Run:
    """One site on PostgreSQL, which counts in Redis or in that database."""

    def __init__(self, running, server, store, seed):
        self.random = random.Random(seed)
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
        kept_open = {**self.database.settings, "CONN_MAX_AGE": None, "CONN_HEALTH_CHECKS": True}
        self.office = Office(Site(database=kept_open, **settings), self.random)
        self.site.manage("migrate")
        self.site.apply(RULES)
        running(self.site)
        running(self.office.site)
        self.load, self.audited = None, []
        self.drawn, self.in_bills = Counter(), Counter()  # in the whole run

    def inject(self, *faults):
        """Each fault begins before any has ended, and brings customers whom no worker has seen."""
        may_lose_usage = is_the_exception(faults, self.store)
        regulars = self.office.new_customers(len(PLANS))
        newcomers = [self.office.new_customers(3) for _ in faults]
        changes_at = self._when_to_change(faults)
        workers = self._healthy_workers()
        regulars += self.office.new_customers_with_deadlines(1.5 + FAULTS[faults[0]].seconds_to_begin)
        # A refund whose note is lost leaves its charge standing, so the exception's pairs make none.
        self.load = Load(self.site, regulars, [200] if may_lose_usage else [200, 200, 200, 503])
        with self.load.running(self.random):
            self.pause()
            if self.random.random() < 0.5:
                self.office.site.call("history")  # this takes in journals that will grow further
            if changes_at == BEFORE:
                self.office.make_changes(self.load)
            began_at = time.time()
            self._begin(faults, newcomers, changes_at)
            # The faults go on, so that the customers who were held back call under their new terms in them.
            self.load.wait_for_every_event()
            self.pause()
            self._end(faults, changes_at)

        witness = Witness(
            self.load.calls,
            may_cut_off="kill -9" in faults,
            may_lose_usage=may_lose_usage,
            survivors=workers & self._healthy_workers(),
        )
        for call in witness.to_retry():
            self.load.retry(call)
        expected = witness.expected(self.load.customers)
        billed, mistakes = audit(self.office, expected)
        if not mistakes:
            self.audited.append((faults, expected))
        usual = {200, 503} | ({None} if ENDING_A_WORKER.intersection(faults) else set())
        mistakes += witness.wrong_answers(usual | ({424} if DATABASE in faults else set()))
        # A worker that ended without writing has left its usage only in Redis. To lose that in the next
        # fault would be the manual's one exception, so this waits until another worker has taken it in.
        if self.redis and ("kill -9" in faults or (DATABASE in faults and ENDING_A_WORKER & set(faults))):
            until(lambda: self.office.site.shell(UNWRITTEN) == "0", 60)
        statuses = Counter(call.status for call in self.load.calls)
        return Outcome(faults, statuses, billed, *self._count_draws(witness, expected, began_at), mistakes)

    def finish(self):
        """A bill that was right must still be, after the later faults and the workers' last writes."""
        self.site.stop()
        billed, mistakes = Counter(), []
        for faults, expected in self.audited:
            sums, wrong = audit(self.office, expected, seconds=0)
            billed += sums
            mistakes += [f"after {' + '.join(faults)}, {mistake}" for mistake in wrong]
        return Outcome(("all bills again",), Counter(), billed, self.drawn, self.in_bills, mistakes)

    def pause(self):
        """Lets the load run, for longer on a busy machine."""
        enough = len(self.load.calls) + 30
        time.sleep(self.random.uniform(0.3, 0.8))
        until(lambda: len(self.load.calls) >= enough or self.site.process.poll() is not None, 60)

    def _when_to_change(self, faults):
        """The fault after whose beginning the office makes its changes, or else BEFORE or AFTER.

        The office needs the database. An edit just before that stops is one that workers cannot read. One
        just after its return replaces terms whose use they have yet to write.
        """
        possible = faults[: faults.index(DATABASE)] if DATABASE in faults else faults
        without_notice = [fault for fault in possible if fault in REDIS_IS_DOWN]
        return self.random.choice(without_notice or possible or [BEFORE, AFTER])

    def _begin(self, faults, newcomers, changes_at):
        for count, (fault, customers) in enumerate(zip(faults, newcomers, strict=True), 1):
            if count > 1:
                self.pause()
            FAULTS[fault].begin(self)
            self.load.customers = self.load.customers + customers
            if fault == changes_at:
                self._make_changes(faults[:count])

    def _end(self, faults, changes_at):
        lasting = [fault for fault in self.random.sample(faults, len(faults)) if FAULTS[fault].end]
        for count, fault in enumerate(lasting, 1):
            FAULTS[fault].end(self)
            if (fault, changes_at) == (DATABASE, AFTER):
                self._make_changes(lasting[count:])
            self.pause()

    def _make_changes(self, present_faults):
        changes = self.office.make_changes(self.load)
        self.office.perhaps_rename()
        if REDIS_IS_DOWN.intersection(present_faults):
            self.office.drawn["changes while Redis was down"] += changes

    def _count_draws(self, witness, expected, began_at):
        """Returns the outcome's `drawn` and `in_bills`, and adds them to the run's."""

        def by_kind(events):
            return Counter(event.kind + " during faults" * (event.at >= began_at) for event in events)

        drawn = by_kind(event for customer in self.load.customers for event in customer.events)
        drawn += witness.drawn() + self.office.drawn
        in_bills = by_kind(
            event for _, event in set().union(*(each.events_that_count() for each in expected))
        )
        self.office.drawn.clear()
        self.drawn += drawn
        self.in_bills += in_bills
        return drawn, in_bills

    def _healthy_workers(self):
        """Waits until all have found the store again, so that one fault does not overlap the next."""

        def ask():
            responses = self.site.from_each_worker(SERVERS[self.server][0], "/free/store/")
            is_healthy = all(
                each.status == 200 for each in (*responses, self.office.site.get("/free/store/"))
            )
            return is_healthy and {each.headers["X-Worker"] for each in responses}

        return until(ask, 60)


def outcomes(server, store, seed, schedule):
    """One for each item of the schedule, which is one fault or two, and a last one for all bills."""
    with ExitStack() as stack:
        run = Run(stack.enter_context, server, store, seed)
        for faults in schedule:
            yield run.inject(*faults)
        yield run.finish()
