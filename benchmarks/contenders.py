"""Each contender guards the same view with limits of (amount, seconds), set up as its docs advise."""

import os
from itertools import count

import limits
import throttled
from django.http import HttpResponse
from django_ratelimit.decorators import ratelimit as django_ratelimit
from django_ratelimit.exceptions import Ratelimited
from django_smart_ratelimit import rate_limit as smart_ratelimit
from rest_framework.exceptions import Throttled
from rest_framework.throttling import AnonRateThrottle

from django_ratelimit_plans import ratelimit, set_plan, stores
from django_ratelimit_plans.core.operations import CONSUME, Operation
from django_ratelimit_plans.core.rates import Rate
from django_ratelimit_plans.core.specs import build_spec
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.limiter.finishing import finish
from django_ratelimit_plans.limiter.state import state_of
from django_ratelimit_plans.middleware import RateLimitMiddleware
from django_ratelimit_plans.models import Endpoint, Limit, Plan
from django_ratelimit_plans.throttling import PlanThrottle

from .urls import view

UNITS = {60: "minute", 3600: "hour", 86_400: "day"}
CLIENTS = 200
_names = (f"n{number}" for number in count())


def store_plan(rates, name=None):
    """Returns a path that has those limits, on the plan of every client."""
    name = name or next(_names)
    plan, created = Plan.objects.get_or_create(slug="pro")
    for pk in range(1, CLIENTS + 1) if created else ():
        set_plan(f"user:{pk}", plan)
    endpoint = Endpoint.objects.create(slug=name, paths=f"/{name}/*")
    for amount, seconds in rates:
        Limit.objects.create(
            name=f"{name}-{seconds}", plan=plan, endpoint=endpoint, rate=f"{amount}/{seconds}"
        )
    return f"/{name}/items/"


def finishing(handler):
    """Adds what we do when a request has finished, which is writing the violation log."""

    def run(request):
        response = handler(request)
        writer.write_due()
        return response

    return run


def our_middleware():
    middleware = RateLimitMiddleware(
        lambda request: middleware.process_view(request, view, (), {}) or view(request)
    )
    return finishing(middleware)


def our_throttle():
    def run(request):
        try:
            PlanThrottle().allow_request(request, None)
            response = view(request)
        except Throttled:
            response = HttpResponse(status=429)
        finish(state_of(request), response)  # the headers, which DRF's own last step would ask for
        return response

    return finishing(run)


def our_decorator(rates, algorithm=None):
    guarded = view
    for rate in rates:
        guarded = ratelimit(rate, key="ip", group=next(_names), algorithm=algorithm)(guarded)
    return finishing(guarded)


def our_store_call(rates):
    """The round trip and the script, with no identity, rules or headers."""
    operations = {next(_names): Operation(build_spec(Rate(*rate)), CONSUME, 1) for rate in rates}
    return lambda request: stores.run(operations).admitted and view(request)


def _checks(checks):
    return lambda request: (
        view(request) if all(check(request) for check in checks) else HttpResponse(status=429)
    )


def drf(rates):
    kinds = [
        type("Throttle", (AnonRateThrottle,), {"rate": f"{n}/{UNITS[s]}", "scope": next(_names)})
        for n, s in rates
    ]
    return _checks([lambda request, kind=kind: kind().allow_request(request, None) for kind in kinds])


def with_django_ratelimit(rates):
    guarded = view
    for amount, seconds in rates:
        guarded = django_ratelimit(group=next(_names), key="ip", rate=f"{amount}/{seconds}s")(guarded)

    def run(request):
        try:
            return guarded(request)
        except Ratelimited:
            return HttpResponse(status=429)

    return run


def with_smart_ratelimit(rates):
    guarded = view
    for amount, seconds in rates:
        name = next(_names)
        guarded = smart_ratelimit(
            key=lambda request, *args, name=name, **kwargs: f"{name}:{request.META['REMOTE_ADDR']}",
            rate=f"{amount}/{UNITS[seconds][0]}",
        )(guarded)
    return guarded


def with_limits(strategy):
    def build(rates):
        limiter, name = strategy(limits.storage.storage_from_string(os.environ["REDIS_URL"])), next(_names)
        items = [limits.parse(f"{amount}/{UNITS[seconds]}") for amount, seconds in rates]
        return _checks(
            [
                lambda request, item=item: limiter.hit(item, name, request.META["REMOTE_ADDR"])
                for item in items
            ]
        )

    return build


def with_throttled(using):
    def build(rates):
        store = throttled.store.RedisStore(server=os.environ["REDIS_URL"])
        limiters = [
            (throttled.Throttled(using=using, quota=f"{n}/{UNITS[s][0]}", store=store), next(_names))
            for n, s in rates
        ]
        return _checks(
            [
                lambda request, each=each, name=name: (
                    not each.limit(f"{name}:{request.META['REMOTE_ADDR']}").limited
                )
                for each, name in limiters
            ]
        )

    return build


PEERS = {
    "DRF": drf,
    "django-ratelimit": with_django_ratelimit,
    "django-smart-ratelimit": with_smart_ratelimit,
    "limits, fixed window": with_limits(limits.strategies.FixedWindowRateLimiter),
    "limits, sliding window": with_limits(limits.strategies.SlidingWindowCounterRateLimiter),
    "throttled-py, fixed window": with_throttled("fixed_window"),
    "throttled-py, GCRA": with_throttled("gcra"),
}
