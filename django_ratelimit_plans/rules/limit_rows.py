"""From a Limit row to a Rule."""

from ..core.percents import parse_percents
from ..core.rates import parse_rate
from ..core.specs import build_spec
from ..core.statuses import parse_statuses
from ..core.text import digest
from ..identity.keys import parse_key
from ..limiter.rule import Rule
from ..models import Limit


def stored_rule(row: Limit) -> Rule:
    endpoint = row.endpoint
    return Rule(
        name=row.name,
        spec=build_spec(parse_rate(row.rate), row.algorithm, row.burst),
        per=parse_key(row.per),
        source="plan" if row.plan else "everyone",
        endpoint=endpoint.slug,
        plan=row.plan.slug if row.plan else None,
        counts=row.counts,
        refund_on=parse_statuses(row.refund_on),
        shadow=row.mode == "shadow",
        soft=row.mode == "soft",
        max_overage=row.max_overage if row.mode == "soft" else None,
        per_seat=row.per_seat,
        alert_at=parse_percents(row.alert_at),
        message=row.message,
        sheds_load=row.status == 503,
        needs_payment=row.status == 402,
        pk=row.pk,
        chosen_algorithm=row.algorithm,
        counter_name=row.counter_name,
        shadow_id=shadow_id_of(row),
        plan_pk=row.plan.pk if row.plan else None,
        endpoint_form=digest(
            endpoint.pk,
            endpoint.paths,
            endpoint.views,
            endpoint.methods,
            endpoint.exempt,
            row.counts == "cost" and endpoint.cost,
        ),
    )


def shadow_id_of(row: Limit) -> str:
    return f"{row.pk} {row.shadow_since.timestamp():.6f}" if row.mode == "shadow" and row.shadow_since else ""
