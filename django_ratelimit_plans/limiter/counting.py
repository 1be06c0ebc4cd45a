"""Sending checks to the store, and resuming quotas that it has lost."""

from collections.abc import Callable, Sequence
from functools import partial

from django.dispatch import Signal
from django.utils import timezone

from .. import stores
from ..core import clock
from ..core.decision import Decision, decision_from
from ..core.periods import period_starts
from ..core.steps import (
    FORCE,
    LEAKY_BUCKET,
    LOOK,
    NO_EXTRA,
    QUOTA,
    RESUME,
    TAKE,
    TRY,
    Reading,
    Reply,
    Step,
    counter_key,
    refunds,
)
from ..identity.subject import Subject
from ..models import QuotaUsage
from ..models.base import primary
from ..models.lanes import reads
from ..policy.rule import Rule

Send = Callable[[Sequence[Step]], Reply]

LONGEST_VIEW_DELAY = 5000
NOT_READ = Reading(0, 0, 0)
_CHARGING = (TAKE, TRY, FORCE)

quota_counted = Signal()  # with `checks` and `reply`, after an admitted call that has a quota in it


class Check:
    """One step for one limit, and what the store said. `owner` is set when the key is a subject."""

    __slots__ = ("local", "owner", "reading", "rule", "step", "took")

    def __init__(self, rule: Rule, step: Step, owner: Subject | None = None) -> None:
        self.rule = rule
        self.step = step
        self.owner = owner
        self.reading = NOT_READ
        self.local = False
        self.took = 0  # what could still be given back

    def decision(self) -> Decision:
        return decision_from(self.rule.name, self.step, self.reading)

    def then(self, action: int, cost: int = 0) -> "Check":
        """Another action on the same counter."""
        return Check(self.rule, self.step._replace(action=action, cost=cost, at=self.reading.at), self.owner)


def make_step(
    rule: Rule,
    tag: str,
    action: int,
    cost: int,
    quota_day: int | None = None,
    patience: int = LONGEST_VIEW_DELAY,
) -> Step:
    meter, extra = rule.meter, NO_EXTRA
    assert meter is not None
    if meter.algorithm == QUOTA:
        extra = period_starts(clock.now(), meter.window, timezone.get_default_timezone(), quota_day)
    elif meter.algorithm == LEAKY_BUCKET:
        extra = (patience, 0, 0, 0)
    return Step(counter_key(tag, rule.counter), meter, action, cost, 0, extra)


def count(checks: Sequence[Check], send: Send = stores.run) -> bool:
    """Runs the checks together, fills in their readings, and says whether they were admitted."""
    steps, has_quota = [], False
    for check in checks:
        steps.append(check.step)
        has_quota = has_quota or check.step.meter.algorithm == QUOTA
    reply = send(steps)
    if has_quota and reply.admitted:
        reply = _resumed(steps, reply, send)
    admitted, readings, local, _ = reply
    for check, reading in zip(checks, readings):  # noqa: B905 (strict is slow)
        check.reading, check.local = reading, local
        if admitted and not reading.wait and check.step.action in _CHARGING:
            check.took = check.step.cost
    if has_quota and admitted:
        quota_counted.send(None, checks=checks, reply=reply)
    return admitted


def in_shared_store(steps: Sequence[Step]) -> Reply:
    """For reading and clearing counters, where one worker's stand-in would be a lie."""
    return stores.get_store().run(steps)


def in_stand_in(steps: Sequence[Step]) -> Reply:
    return stores.memory.run(steps)._replace(local=True)


def _resumed(steps: Sequence[Step], reply: Reply, send: Send) -> Reply:
    """A quota counter that is new to the store may have a checkpoint. If so, the call is judged again."""
    new = {
        step.key: step
        for step, reading in zip(steps, reply.readings, strict=True)
        if step.meter.algorithm == QUOTA and not reading.mark and step.meter.amount
    }
    # If the database cannot say, the counters go on from zero, and a later call adds the checkpoints.
    resumes = reads.run(partial(_checkpoints, list(new.values())), 2.0) if new else None
    if not resumes:
        return reply
    send = in_stand_in if reply.local else send
    resumed = dict(zip(new, send(resumes).readings, strict=True))
    if any(step.cost for step in resumes) and all(step.action <= LOOK for step in steps):
        if undo := refunds(steps, reply):
            send(undo)
        return send(steps)._replace(in_doubt=reply.in_doubt)
    readings = [
        resumed[step.key]._replace(wait=reading.wait) if step.key in resumed else reading
        for step, reading in zip(steps, reply.readings, strict=True)
    ]
    return reply._replace(readings=readings)


def _checkpoints(steps: Sequence[Step]) -> list[Step]:
    resumes = []
    for step in steps:
        rows = primary(QuotaUsage).filter(key=step.key, stamp__gte=step.extra[1]).order_by("-stamp")
        total, mark = rows.values_list("total", "mark").first() or (0, 0)
        resumes.append(step._replace(action=RESUME, cost=total, at=mark))
    return resumes
