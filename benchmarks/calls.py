"""The time that each limiter adds to a request."""

import os
from pathlib import Path
from xml.sax.saxutils import escape

from .timing import client, race, requests, set_up, table, verdict

set_up()

from django_ratelimit_plans.core.specs import ALGORITHMS
from django_ratelimit_plans.models import Assignment, Endpoint, Limit, Plan
from django_ratelimit_plans.rules import cache
from django_ratelimit_plans.rules.applying import add_starter_rules

from .contenders import (
    CLIENTS,
    PEERS,
    our_decorator,
    our_middleware,
    our_store_call,
    our_throttle,
    store_plan,
)
from .floor import ping
from .urls import view

ONE = [(100_000, 86_400)]
THREE = [(100_000, 60), (100_000, 3600), *ONE]
TIGHT = [(5, 86_400)]
ALONE = "our store call alone"


def field(rates, **options):
    return {
        "ours, middleware": (our_middleware(), {"path": store_plan(rates), "signed_in": True, **options}),
        "ours, throttle": (our_throttle(), {"path": store_plan(rates), "signed_in": True, **options}),
        "ours, decorator": (our_decorator(rates), options),
        **{name: (build(rates), options) for name, build in PEERS.items()},
    }


def flood():
    """Also shows that each contender really counts."""
    entries = field(TIGHT, clients=1)
    counting = [name for name in ALGORITHMS if name not in ("leaky_bucket", "concurrency")]
    for name, (handler, options) in (
        entries | {n: (our_decorator(TIGHT, n), {"clients": 1}) for n in counting}
    ).items():
        statuses = [handler(request).status_code for request in requests(**options, count=8)]
        assert statuses == [200] * 5 + [429] * 3, (name, statuses)
    return race(entries, 429)


def starter():
    """A user on the starter rules has a rate and a monthly quota. The peers get two rates."""
    add_starter_rules()
    for limit in Limit.objects.filter(plan__slug="pro", name="requests"):
        limit.rate = "100000/m"  # the run is quicker than the plan allows
        limit.save()
    entries = {name: (build(THREE[::2]), {}) for name, build in PEERS.items()}
    return race({"ours": (our_middleware(), {"path": "/api/items/", "signed_in": True}), **entries})


def new_ids():
    """Two other endpoints name paths beside the route's, as a real site's would."""
    store_plan(THREE, "shop")
    Endpoint.objects.create(slug="list", paths="/shop/items/")
    Endpoint.objects.create(slug="export", paths="/shop/items/*/export/")
    paths = {"same": "/shop/items/7/", "new": "/shop/items/{id}/"}
    return race({name: (our_middleware(), {"path": path, "signed_in": True}) for name, path in paths.items()})


def many_rules():
    """One process holds both rulebooks, so that they can take turns."""
    entry = (our_middleware(), {"path": store_plan(THREE), "signed_in": True})
    few, plan, policy = cache.RuleCache(), Plan.objects.get(slug="pro"), cache.rule_cache

    def using(state):
        def run(request):
            policy.__dict__ = state
            return entry[0](request)

        return run

    cache.MAX_AGE = 10**9  # or the small one would reload, and be small no longer
    few.rulebook()
    endpoints = Endpoint.objects.bulk_create(Endpoint(slug=f"e{n}", paths=f"/e{n}/*") for n in range(1000))
    Limit.objects.bulk_create(Limit(name=each.slug, endpoint=each, rate="9/m") for each in endpoints)
    Assignment.objects.bulk_create(
        Assignment(subject=f"user:{CLIENTS + 1 + n}", plan=plan) for n in range(100_000)
    )
    many = cache.RuleCache()
    assert len(few.rulebook().stored.by_name) < 50 < 1000 < len(many.rulebook().stored.by_name)
    return race({"few": (using(vars(few)), entry[1]), "many": (using(vars(many)), entry[1])})


def chart(times, file):
    rows, scale = sorted(times.items(), key=lambda item: item[1]), 400 / max(times.values())
    bars = "".join(
        f'<text x="190" y="{52 + 24 * n}" text-anchor="end">{escape(name)}</text>'
        f'<rect x="200" y="{39 + 24 * n}" width="{value * scale:.0f}" height="18" '
        f'fill="{"#2f7fb5" if name.startswith("ours") else "#aaa"}"/>'
        f'<text x="{206 + value * scale:.0f}" y="{52 + 24 * n}">{value:.0f}</text>\n'
        for n, (name, value) in enumerate(rows)
    )
    Path(file).write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="660" height="{48 + 24 * len(rows)}" '
        'font-family="sans-serif" font-size="13"><rect width="100%" height="100%" fill="white"/>\n'
        f'<text x="200" y="22" font-weight="bold">Microseconds added by three limits</text>\n{bars}</svg>\n'
    )


def main():
    algorithms = {
        f"ours, decorator, {name}": (
            our_decorator([(10**6, 1 if name == "leaky_bucket" else 86_400)], name),
            {},
        )
        for name in list(ALGORITHMS)[1:]
    }
    floors = {
        ALONE: (our_store_call(ONE), {}),
        "a Redis PING": (lambda request: client.ping() and view(request), {}),
        "a PING on a bare socket": (lambda request: ping() or view(request), {}),
        "ours, no limit matches": (our_middleware(), {}),
    }
    one, three, refused = (
        race({**field(ONE), **algorithms, **floors}),
        race({**field(THREE), ALONE: (our_store_call(THREE), {})}),
        flood(),
    )
    two, ids, scaled = starter(), new_ids(), many_rules()

    columns = (one, three, refused)
    table(
        ["µs added", "One limit", "Three limits", "Flood"],
        *(
            [name, *(f"{times[name]:.0f}" if name in times else "" for times in columns)]
            for name in sorted(one, key=lambda n: not n.startswith("ours"))
        ),
    )
    best = [min(times[name] for name in PEERS) for times in columns]
    best_of_two = min(two[name] for name in PEERS)
    table(
        ["Case", "Ratio", "Target", ""],
        verdict(
            f"Starter rules, middleware / fastest peer ({two['ours']:.0f} / {best_of_two:.0f} µs)",
            two["ours"] / best_of_two,
            0.9,
        ),
        verdict("Three stored limits, middleware / fastest peer", three["ours, middleware"] / best[1], 0.5),
        verdict("One limit, decorator / fastest peer", one["ours, decorator"] / best[0], 1.15),
        verdict("Flood, decorator / fastest peer", refused["ours, decorator"] / best[2], 0.5),
        verdict("Flood, middleware / fastest peer", refused["ours, middleware"] / best[2], 0.5),
        verdict("A new id in every URL / the same URL", ids["new"] / ids["same"], 1.05),
        verdict("No limit matches / PING", one["ours, no limit matches"] / one["a Redis PING"], 0.1),
        verdict("1,000 endpoints and 100,000 assignments / few", scaled["many"] / scaled["few"], 1.2),
    )
    if file := os.environ.get("CHART"):
        chart({name: value for name, value in three.items() if name != ALONE}, file)


if __name__ == "__main__":
    main()
