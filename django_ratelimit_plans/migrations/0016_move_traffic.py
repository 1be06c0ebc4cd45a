"""Files version 0.2.0's traffic by what does not change with a slug: the pks of the plan and the endpoint."""

from functools import partial
from typing import Any

from django.db import migrations

from django_ratelimit_plans.core.errors import RuleError
from django_ratelimit_plans.core.keys import normalise_key
from django_ratelimit_plans.core.rates import parse_rate
from django_ratelimit_plans.core.specs import build_spec
from django_ratelimit_plans.core.statuses import parse_statuses
from django_ratelimit_plans.core.text import digest


def forms_of(limit: Any) -> tuple[str, str]:
    """What its traffic was filed under, and what it is now."""
    algorithm, _, window, _ = build_spec(parse_rate(limit.rate), limit.algorithm, limit.burst) or (0, 0, 0, 0)
    counted = normalise_key(limit.per), limit.counts, sorted(parse_statuses(limit.refund_on))
    on = limit.endpoint
    requests = digest(on.pk, on.paths, on.views, on.methods, on.exempt, limit.counts == "cost" and on.cost)
    old, new = (
        digest(algorithm, window, each, *counted, *["per seat"] * limit.per_seat, size=6)
        for each in (on.slug, requests)
    )
    return digest(old, limit.traffic_since, size=6), digest(new, limit.plan_id, size=6)


def move(apps: Any, schema_editor: Any, forwards: bool) -> None:
    plans, limits, traffic = (
        apps.get_model("django_ratelimit_plans", name).objects.using(schema_editor.connection.alias)
        for name in ("Plan", "Limit", "LimitTraffic")
    )
    step = 1 if forwards else -1
    pks = {"": "", **{slug: str(pk) for slug, pk in plans.values_list("slug", "pk")}}
    new_plans = pks if forwards else {pk: slug for slug, pk in pks.items()}
    for limit in limits.select_related("endpoint"):
        try:
            form, new_form = forms_of(limit)[::step]
        except RuleError:  # a row that is not valid has no traffic to show
            continue
        rows = traffic.filter(limit_id=limit.pk, form=form)
        for plan in set(rows.values_list("plan", flat=True)) & new_plans.keys():
            there = traffic.filter(limit_id=limit.pk, form=new_form, plan=new_plans[plan])
            days = list(there.values_list("day", flat=True))  # after a downgrade, both versions may have one
            rows.filter(plan=plan).exclude(day__in=days).update(form=new_form, plan=new_plans[plan])


class Migration(migrations.Migration):
    dependencies = [("django_ratelimit_plans", "0015_revisions")]
    operations = [
        migrations.RunPython(
            partial(move, forwards=True), partial(move, forwards=False), hints={"model_name": "limittraffic"}
        )
    ]
