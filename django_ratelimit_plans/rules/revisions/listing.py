"""Finding revisions: the newest, or those of one rule."""

from typing import Any

from django.db.models import Count, Model, Prefetch, Q

from ...models import Revision, RuleChange
from ...models.base import primary
from ..rules_file import MODELS


def changes_to(model: type[Model], pk: int) -> Any:
    """A plan's include those to its limits."""
    kind = next(kind for kind, each in MODELS.items() if issubclass(model, each))
    wanted = Q(kind=kind, row_id=pk)
    if kind == "plans":
        wanted |= Q(kind="limits") & (Q(before__plan=pk) | Q(after__plan=pk))
    return primary(RuleChange).filter(wanted)


def newest_revisions(count: int, before: int = 0, changes: Any = None, changes_each: int = 8) -> list[Any]:
    """Each has its first few changes in `shown`, and the number of its others in `more`."""
    rows = primary(Revision).filter(**({"pk__lt": before} if before else {})).order_by("-pk")
    if changes is None:
        changes = primary(RuleChange).all()
    else:
        rows = rows.filter(pk__in=changes.values("revision"))
    found = list(
        rows.prefetch_related(Prefetch("changes", changes.order_by("pk")[:changes_each], "shown"))[:count]
    )
    if found:
        own = changes.filter(revision__gte=found[-1].pk, revision__lte=found[0].pk)
        totals = dict(own.values_list("revision").annotate(Count("pk")).order_by())
        for revision in found:
            revision.more = totals.get(revision.pk, 0) - len(revision.shown)
    return found


def has_been_a_limit(name: str) -> bool:
    return bool(primary(RuleChange).filter(kind="limits", after__name=name).exists())
