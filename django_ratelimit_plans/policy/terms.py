"""What has been granted to one subject: its assignments and overrides."""

import logging
from dataclasses import dataclass

from ..core.errors import RuleError
from ..core.rates import Rate, parse_rate
from ..models import Assignment, Override
from ..models.base import primary
from ..models.times import to_milliseconds

logger = logging.getLogger("django_ratelimit_plans")


@dataclass(frozen=True, slots=True)
class Terms:
    """Each grant carries its end, and is judged at each request, so nothing has to run for it to end."""

    plans: tuple[tuple[int, float], ...] = ()  # a plan's pk, the trial first
    quota_day: int | None = None
    overrides: tuple[tuple[str, Rate | None, float], ...] = ()  # the last one of a name wins


NO_TERMS = Terms()


def load_terms(subject_id: str) -> Terms:
    assigned = list(primary(Assignment).filter(subject=subject_id).order_by("-slot"))
    overrides = []
    for row in primary(Override).filter(subject=subject_id).order_by("slot"):
        try:
            overrides.append((row.name, parse_rate(row.rate), to_milliseconds(row.expires_at)))
        except RuleError as error:
            logger.error("Ignoring override %s: %s", row.pk, error)
    if not assigned and not overrides:
        return NO_TERMS
    return Terms(
        tuple((row.plan_id, to_milliseconds(row.expires_at)) for row in assigned if row.plan_id),
        # Even an ended trial's, since a billing day that changed by itself would shift the period.
        next((row.quota_day for row in reversed(assigned) if row.quota_day), None),
        tuple(overrides),
    )


def addresses_with_terms() -> set[str]:
    """Knowing these spares a query for every new address in a flood."""
    return {
        subject
        for model in (Assignment, Override)
        for subject in primary(model).filter(subject__startswith="ip:").values_list("subject", flat=True)
    }
