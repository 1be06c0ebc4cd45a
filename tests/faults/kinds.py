"""The faults, and which of them can come together."""

import os
import signal
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import permutations
from typing import NamedTuple

from ..servers import until

# A busy machine must not pass for an outage, since a kill during one may lose usage.
STORE_TIMEOUT = 2
SNAPSHOT_AGE = 6


class Fault(NamedTuple):
    begin: Callable  # it is given the run, as is `end`
    end: Callable | None = None  # None if it takes only a moment
    seconds_to_begin: float = 0  # about that long; expiries and periods' turns are put off by it


def signal_a_worker(worker, number):
    os.kill(worker, number)
    until(lambda: not is_running(worker), 60)


def is_running(process_id):
    with suppress(ProcessLookupError):
        os.kill(process_id, 0)
        return True
    return False


def recycle_a_worker(run):
    worker = int(run.site.get("/free/").headers["X-Worker"])
    signal_a_worker(worker, signal.SIGHUP if run.server == "uwsgi" else signal.SIGTERM)


def kill_a_worker(run):
    """It picks one that has yet to answer a charge with a reference, so that such a call is cut off."""
    announcement = run.site.directory / "charging"
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(run.load.charge_and_hang, run.random)
        worker = int(until(lambda: announcement.exists() and announcement.read_text(), 60))
        signal_a_worker(worker, signal.SIGKILL)
    call.result()
    announcement.unlink()


def freeze_redis(run):
    run.redis.freeze()
    time.sleep(STORE_TIMEOUT)  # workers give up on calls that Redis will yet carry out


def save_and_stop_redis(run):
    run.redis.client.save()
    time.sleep(SNAPSHOT_AGE)  # the load runs until the journals in the snapshot are in the ledger
    run.redis.kill()


def restore_redis(run):
    run.redis.start()
    run.redis.client.ping()
    (run.redis.directory / "dump.rdb").unlink()


FAULTS = {
    "graceful stop": Fault(lambda run: run.site.stop(), lambda run: run.site.start()),
    "recycled worker": Fault(recycle_a_worker),
    "kill -9": Fault(kill_a_worker),
    "fork": Fault(lambda run: run.site.get("/free/?fork")),
    "database restarted": Fault(lambda run: run.database.stop(), lambda run: run.database.start(), 0.7),
    "Redis stopped": Fault(lambda run: run.redis.kill(), lambda run: run.redis.start()),
    "Redis frozen": Fault(freeze_redis, lambda run: run.redis.thaw(), STORE_TIMEOUT),
    "Redis flushed": Fault(lambda run: run.redis.client.flushall()),
    "Redis restored": Fault(save_and_stop_redis, restore_redis, SNAPSHOT_AGE),
}
OF_ONE_WORKER = {"recycled worker", "kill -9", "fork"}
ENDING_A_WORKER = {"graceful stop", "recycled worker", "kill -9"}
OF_REDIS = {fault for fault in FAULTS if "Redis" in fault}
REDIS_IS_DOWN = OF_REDIS - {"Redis flushed"}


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
