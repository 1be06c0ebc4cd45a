"""Timing handlers against each other."""

import itertools
import logging
import os
import random
from io import BytesIO
from statistics import median
from time import perf_counter

import django
import redis
from django.core.handlers.wsgi import WSGIRequest
from django.core.management import call_command
from django.urls import resolve

ROUNDS, CALLS = 31, 200
_ids = itertools.count(1)
client = redis.Redis.from_url(os.environ["REDIS_URL"])


def set_up():
    django.setup()
    call_command("migrate", verbosity=0)
    logging.disable(logging.WARNING)  # a peer logs each refusal


def requests(path="/none/", clients=CALLS, signed_in=False, count=CALLS, first=0):
    """An {id} in the path is one that no request has had before."""
    from django.contrib.auth.models import AnonymousUser, User

    made, pattern = [], path
    for number in range(count):
        path = pattern.format(id=next(_ids))
        pk = first + number % clients + 1
        address = f"10.{pk >> 16}.{pk >> 8 & 255}.{pk & 255}"
        request = WSGIRequest(
            {"REQUEST_METHOD": "GET", "PATH_INFO": path, "REMOTE_ADDR": address, "wsgi.input": BytesIO()}
        )
        request.user = User(pk=pk, username=f"user{pk}") if signed_in else AnonymousUser()
        request.resolver_match, request.parser_context = resolve(path), {}
        made.append(request)
    return made


def race(entries, status=200, whole=False):
    """Median microseconds added to the bare view. An entry is a handler and options for requests().

    With `whole`, the view's own time is left in.
    """
    from .urls import view

    entries = {**entries, None: (view, {})}
    times, dice = {name: [] for name in entries}, random.Random(1)
    for _ in range(ROUNDS + 2):
        for name in dice.sample(list(entries), len(entries)):
            handler, options = entries[name]
            batch = requests(**options)
            began = perf_counter()
            statuses = [handler(request).status_code for request in batch]
            times[name].append((perf_counter() - began) / CALLS * 1e6)
            assert name is None or set(statuses) == {status}, name
    medians = {name: median(samples[2:]) for name, samples in times.items()}  # two rounds warm up
    bare = medians.pop(None)
    return {name: value if whole else value - bare for name, value in medians.items()}


def table(*rows):
    head, *body = rows
    print("", *(f"| {' | '.join(map(str, row))} |" for row in (head, ["---"] * len(head), *body)), sep="\n")


def verdict(case, ratio, target, at_least=False):
    is_met = ratio >= target if at_least else ratio <= target
    return case, f"{ratio:.2f}", target, "met" if is_met else "MISSED"
