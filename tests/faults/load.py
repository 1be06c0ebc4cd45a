"""The clients: what they send, what they saw, and when they leave a customer alone."""

import http.client
import math
import random
import threading
import time
from bisect import bisect_right, insort
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from typing import NamedTuple

from ..servers import until

CLIENTS = 6
LEAD = 0.15  # calls stop this long before an expiry or a period's turn, so that few are under way at it


class Customer:
    def __init__(self, subject):
        self.subject, self.anchor = subject, None
        self.events = []  # in order of time
        self.is_held, self.calls_under_way = False, 0

    def __str__(self):
        return self.subject

    def add(self, event):
        insort(self.events, event, key=lambda each: each.at)

    def stage_at(self, moment):
        """The index of the latest event by then."""
        return bisect_right(self.events, moment, key=lambda each: each.at) - 1

    def may_call(self, now):
        return not self.is_held and not any(each.at - LEAD <= now < calm_after(each) for each in self.events)


def calm_after(event):
    """A worker files use by the whole second, under the terms of its first use in that second."""
    return math.floor(event.at) + 1.02


class Work(NamedTuple):
    path: str
    tokens: int  # what it costs if it succeeds
    reference: str | None = None


class Call(NamedTuple):
    customer: Customer
    work: Work
    sent_at: float
    ended_at: float
    status: int | None = None  # None if it was cut off
    worker: str | None = None
    charged: bool | None = None  # what charge() returned for its reference, if the client was told

    @property
    def stages(self):
        """There is one, unless the call was so slow that an expiry or a period's turn overtook it."""
        return range(self.customer.stage_at(self.sent_at), self.customer.stage_at(self.ended_at) + 1)

    @property
    def is_in_doubt(self):
        """Whether its reference may or may not have been stored. A 424 says that the database failed."""
        return bool(self.work.reference) and self.status in (None, 424)

    def cost(self, name):
        """Apart from any reference. A 409 or a 424 is a request that was admitted, and whose work was not."""
        if name == "calls":
            return int(self.work.path.startswith("/api/") and self.status in (200, 409, 424, None))
        return self.work.tokens if self.status in (200, None) and not self.work.reference else 0


class Load:
    """The calls of one fault, or of one pair."""

    def __init__(self, site, customers, statuses):
        self.site, self.customers, self.statuses = site, customers, statuses
        self.calls, self._numbers, self._lock = [], count(1), threading.Lock()
        self._references, self._to_retry = [], []  # each as a customer, a number of tokens and a reference

    @contextmanager
    def running(self, choices):
        done, seeds = threading.Event(), [choices.random() for _ in range(CLIENTS)]
        with ThreadPoolExecutor(CLIENTS) as pool:
            clients = [pool.submit(self._call_until, done, random.Random(seed)) for seed in seeds]
            try:
                yield
            finally:
                done.set()
        for client in clients:
            client.result()

    @contextmanager
    def holding_back(self, customers):
        """None of their calls is under way in the block, so each has the terms from before it or after."""
        with self._lock:
            for customer in customers:
                customer.is_held = True
        until(lambda: not any(customer.calls_under_way for customer in customers), 60)
        yield
        for customer in customers:
            customer.is_held = False

    def wait_for_every_event(self):
        calm = max(calm_after(customer.events[-1]) for customer in self.customers)
        time.sleep(max(calm - time.time(), 0))

    def charge_and_hang(self, choices):
        """Makes a charge whose worker then announces itself, and waits to be killed."""
        work = referenced("/free/", choices.randint(10, 40), self._new_reference())
        work = work._replace(path=f"{work.path}&announce&seconds=20")
        until(lambda: any(self._send(customer, work) for customer in self.customers), 60)

    def retry(self, call):
        """As a task's queue would, once the faults are over."""
        work = referenced("/free/", call.work.tokens, call.work.reference)
        until(lambda: (sent := self._send(call.customer, work)) and sent.charged is not None, 60)

    def _call_until(self, done, choices):
        while not done.wait(0.02):
            customer, work = choices.choice(self.customers), some_work(choices)
            if choices.random() < 0.25:
                customer, tokens, reference = self._some_reference(customer, choices)
                # No limit is on /free/, so there the charge is made even for a customer who has run out.
                work = referenced(choices.choice(["/api/", "/free/"]), tokens, reference)
            self._send(customer, work._replace(path=f"{work.path}&status={choices.choice(self.statuses)}"))

    def _some_reference(self, customer, choices):
        """One whose call failed, a repeat of a recent one that may still be under way, or a new one."""
        with self._lock:
            if self._to_retry and choices.random() < 0.5:
                return self._to_retry.pop(0)
            if self._references and choices.random() < 0.3:
                return choices.choice(self._references[-choices.choice([1, 50]) :])
            self._references.append((customer, choices.randint(10, 40), self._new_reference()))
            return self._references[-1]

    def _new_reference(self):
        return f"job-{next(self._numbers)}"

    def _send(self, customer, work):
        """Returns None if the customer is held back, or the site is down."""
        with self._lock:
            if not customer.may_call(sent_at := time.time()):
                return None
            customer.calls_under_way += 1
        try:
            response = self.site.get(
                f"{work.path}&model={model_of(work.tokens) or ''}", X_Subject=customer.subject
            )
            charged = {"True": True, "False": False}.get(response.headers["X-Charged"])
            answer = response.status, response.headers["X-Worker"], charged
        except ConnectionRefusedError:
            return None
        except (OSError, http.client.HTTPException):
            answer = ()
        finally:
            ended_at = time.time()
            with self._lock:
                customer.calls_under_way -= 1
        self.calls.append(call := Call(customer, work, sent_at, ended_at, *answer))
        if call.is_in_doubt:
            self._to_retry.append((customer, work.tokens, work.reference))
        return call


def model_of(tokens):
    """The tag of a call that costs so much. A third of the calls have none."""
    return ["large", "small", None][tokens % 3]


def referenced(prefix, tokens, reference):
    return Work(f"{prefix}referenced/?amount={tokens}&reference={reference}", tokens, reference)


def some_work(choices):
    amount = choices.randint(10, 40)
    less = choices.randrange(amount)
    # The work takes a moment, so that faults come between a reservation and its settlement.
    reserving = f"/api/metered/?amount={amount}&seconds={choices.choice([0, 0.01, 0.04])}"
    return choices.choice(
        [
            Work("/api/plain/?", 0),
            Work(f"/api/plain/?charge={amount}", amount),
            Work(reserving, amount),
            Work(f"{reserving}&give_back", 0),
            Work(f"{reserving}&settle={less}", less),
            Work(f"{reserving}&settle={less // 4}", less // 4),
            Work(f"{reserving}&settle={amount + 5}", amount + 5),
        ]
    )
