"""Here a group stands for an organisation, whose members share one allowance."""

from typing import Any

from django_ratelimit_plans import Subject


def subject(request: Any) -> Subject | None:
    group = request.user.groups.first() if request.user.is_authenticated else None
    return Subject(f"org:{group.pk}", label=group.name) if group else None
