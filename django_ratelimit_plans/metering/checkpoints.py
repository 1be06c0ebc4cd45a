"""Resuming a quota counter that the store has lost, from the checkpoint that history.py wrote."""

from collections.abc import Mapping
from functools import partial

from .. import stores
from ..core.operations import ASKING_ACTIONS, RESUME, Operation, Operations, Reply, refunds
from ..db.queries import SafeQuery
from ..models import QuotaUsage
from ..models.base import primary
from .events import Quota

_query = SafeQuery("Cannot read quota checkpoints, so new quota counters start from zero until it works.")


def resume(quotas: Mapping[str, Quota], operations: Operations, reply: Reply, run: stores.Run) -> Reply:
    """Brings the counters that were new in an admitted call up to date, and returns the true reply."""
    results = dict(zip(operations, reply.results, strict=True))
    new = [quota for key, quota in quotas.items() if not results[key].version and operations[key].spec.amount]
    resumes = _query.run(partial(_resume_operations, new, operations)) if new else None
    if not resumes:
        return reply
    if reply.from_fallback:
        run = stores.run_on_fallback
    resumed = run(resumes)

    had_usage = any(operation.cost for operation in resumes.values())
    asked_for_room = all(operation.action in ASKING_ACTIONS for operation in operations.values())
    if had_usage and asked_for_room:  # the call was judged on too little, so undo it and ask again
        if undo := refunds(operations, reply):
            run(undo)
        return run(operations)._replace(in_doubt=reply.in_doubt)
    for key, result in zip(resumes, resumed.results, strict=True):
        results[key] = result._replace(wait=results[key].wait)
    return reply._replace(results=tuple(results.values()))


def _resume_operations(quotas: list[Quota], operations: Operations) -> dict[str, Operation]:
    resumes = {}
    for quota in quotas:
        operation = operations[quota.key]
        this_period = primary(QuotaUsage).filter(stamp__gte=operation.periods.current)
        latest = this_period.order_by("-stamp").values_list("total", "mark")
        checkpoint = latest.filter(key=quota.key).first()
        if checkpoint is None and quota.former_key:
            checkpoint = latest.filter(key=quota.former_key).first()
        total, version = checkpoint or (0, 0)
        resumes[quota.key] = operation._replace(action=RESUME, cost=total, version=version)
    return resumes
