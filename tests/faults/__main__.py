"""Injects faults under load, singly and in pairs, and compares each bill with a replay of what clients saw.

python -m tests.faults --seed 1 --rounds 3
"""

import argparse
import random

from .kinds import pairs_of_faults, single_faults
from .run import SERVERS, outcomes

PAIRS_IN_A_ROUND = 6  # for each server and store
SET_UPS = [
    ("gunicorn", "redis"),
    ("gunicorn", "database"),
    ("uwsgi", "redis"),
    ("uwsgi", "database"),
    ("uvicorn", "redis"),
]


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
