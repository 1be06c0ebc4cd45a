"""Real workers of version 0.2.0 go on serving while this version's `migrate` runs."""

import json
import os
import shutil
import signal
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import cycle, islice
from threading import Event

import pytest

from tests.servers import ROOT, PostgreSQL, Redis, missing, until
from tests.sites import Site, rules_file

pytestmark = [pytest.mark.slow, pytest.mark.live]

VERSION_0_2_0 = "f62ce5a"
AMOUNT = 10
CREDITS = {
    "org:idle": 20,  # it has some left, and makes no request during the upgrade
    "org:spent": 5,  # it is on overage before the upgrade
    "org:rich": 100_000,
    "org:new": 5,  # it is first seen once `migrate` has begun
    "org:last": 20,  # its few requests come just before a worker is killed
    "org:none": 0,
}
BUSY = ["org:spent", "org:rich", "org:none"]
GRANTS = f"""
from django_ratelimit_plans import grant
for subject, amount in {CREDITS}.items():
    amount and grant(subject, "monthly", amount)
"""
BOOKS = f"""
import json
from django_ratelimit_plans import history, usage
days, books, parts = list(history()), {{}}, ("used", "credits", "overage")
for subject in {[*CREDITS]}:
    own = [day for day in days if day.subject == subject]
    (now,) = usage(subject)
    books[subject] = {{
        "history": {{part: sum(getattr(day, part) for day in own) for part in parts}},
        "usage": {{part: getattr(now, part) for part in (*parts, "remaining")}},
    }}
print(json.dumps(books))
"""


@pytest.fixture(scope="module")
def old_checkout(tmp_path_factory):
    if not shutil.which("git"):
        missing("git is not installed: apt install git")
    archive = subprocess.run(["git", "-C", ROOT, "archive", VERSION_0_2_0], capture_output=True)
    if archive.returncode:
        missing(f"This checkout lacks the commit {VERSION_0_2_0}: git fetch --unshallow")
    folder = tmp_path_factory.mktemp("version-0.2.0")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


class Clients:
    def __init__(self):
        self.admitted = []  # the subject and the worker of each request

    def send(self, site, subjects, times=1):
        for subject in subjects * times:
            response = site.get("/api/plain/", X_Subject=subject)
            assert response.status == 200, site.log
            self.admitted.append((subject, int(response.headers["X-Worker"])))

    @contextmanager
    def load(self, site, subjects):
        done = Event()

        def keep_sending():
            for subject in islice(cycle(subjects), 3000):
                if done.wait(0.03):
                    return
                self.send(site, [subject])

        with ThreadPoolExecutor(3) as pool:
            senders = [pool.submit(keep_sending) for _ in range(3)]
            try:
                yield
            finally:
                done.set()
        for sender in senders:
            sender.result()

    def right_books(self):
        books = {}
        for subject, used in Counter(subject for subject, _ in self.admitted).items():
            spent = min(max(used - AMOUNT, 0), CREDITS[subject])
            overage = max(used - AMOUNT - spent, 0)
            books[subject] = {
                "history": {"used": used, "credits": spent, "overage": overage},
                "usage": {
                    "used": used,
                    "remaining": max(AMOUNT + CREDITS[subject] - used, 0),
                    "credits": CREDITS[subject] - spent,
                    "overage": overage,
                },
            }
        return books


def histories(books):
    return {subject: each["history"] for subject, each in books.items()}


@pytest.mark.parametrize("where", ["postgresql and redis", "sqlite alone"])
def test_nothing_that_old_workers_admit_is_lost(old_checkout, running, where):
    settings = {"RATELIMIT_PLANS": {"SUBJECT": "tests.project.hooks.named_in_header", "STORE_TIMEOUT": 10}}
    if where == "postgresql and redis":
        settings |= {"database": running(PostgreSQL()).settings, "CACHES": running(Redis()).caches()}
    old = Site("-w", 3, "--graceful-timeout", 20, **settings)
    old.env["PYTHONPATH"] = str(old_checkout)
    new = Site("-w", 2, **{"database": {"NAME": str(old.file)}, **settings})
    old.manage("migrate")
    old.apply(rules_file({"name": "monthly", "rate": f"{AMOUNT}/month", "mode": "soft"}))
    assert old.shell(f"{GRANTS}print(grant.__code__.co_filename)").startswith(str(old_checkout))
    running(old)
    clients = Clients()

    clients.send(old, ["org:idle", *BUSY], times=18)
    with clients.load(old, BUSY):
        until(lambda: old.shell("print(QuotaUsage.objects.exists())") == "True", 60)
    with clients.load(old, [*BUSY, "org:new"]):
        new.manage("migrate")
        time.sleep(6)  # every old worker writes to its old tables again within five seconds
    # No request is in flight, so the clients know exactly what was admitted.
    clients.send(old, ["org:last"], times=14)
    os.kill(clients.admitted[-1][1], signal.SIGKILL)
    with clients.load(old, BUSY):
        time.sleep(1)
    old.stop()
    assert histories(json.loads(new.shell(BOOKS))) == histories(clients.right_books())

    running(new)
    clients.send(new, [*CREDITS], times=20)
    assert histories(json.loads(new.shell(BOOKS))) == histories(clients.right_books())
    # usage() has what the killed worker left once a new one has recovered its journal.
    until(lambda: json.loads(new.shell(BOOKS)) == clients.right_books(), 60)
    new.stop()
    assert json.loads(new.shell(BOOKS)) == clients.right_books()
    assert "Traceback" not in old.log + new.log
