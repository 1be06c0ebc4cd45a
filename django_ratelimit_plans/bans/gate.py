"""The gate at which blocked and banned callers are refused."""

import math
from typing import Any, NamedTuple

from ..core import clock
from ..core.decision import Decision
from ..identity.address import client_of
from ..identity.caller import Caller
from ..limiter.evaluation import Barrier, Evaluation
from ..rules.rulebook import Rulebook
from .active import ActiveBan, active_bans

BLOCKED = "(blocked)"  # the limit name under which a block is logged


class Cause(NamedTuple):
    ban: ActiveBan | None = None
    blocked_until: float = 0  # by block rules; 0 if none covers the caller


class BlocksAndBans:
    """As limiter/seams.Gate."""

    def __init__(self, book: Rulebook) -> None:
        self._blocks, self._allows, self._ban_rules = book.blocks, book.allows, book.enforced_ban_rules
        self._reads_bans = bool(book.ban_rules)  # those of a shadow rule refuse nobody, but are reported

    def barrier(self, evaluation: Evaluation) -> Barrier | None:
        caller, now = evaluation.caller, evaluation.now
        ban = self._ban_on(caller, now) if self._ban_rules else None
        blocked_until: float = 0
        if self._blocks.until:
            blocked_until = self._blocks.covers_until(caller, not ban or _may_resolve(caller, ban))
        if not ban and blocked_until <= now:
            return None
        until = max(blocked_until, ban.until if ban else 0)
        seconds = 0 if until == math.inf else clock.whole_seconds(int(until) - now)
        name = ban.rule.logged_as if ban else BLOCKED
        return Barrier(
            Decision(False, name, retry_after=seconds, reason="blocked"),
            is_by_address=ban is not None and ban.subject == caller.client.id,
            cause=Cause(ban, blocked_until if blocked_until > now else 0),
        )

    def bars_address(self, request: Any) -> bool:
        if not (self._ban_rules and active_bans.on_addresses):
            return False
        return active_bans.find(self._ban_rules, client_of(request.META).id, clock.now()) is not None

    def may_bar(self, request: Any) -> bool:
        is_anyone_named = self._blocks.until or (self._ban_rules and active_bans.on_customers)
        return bool(is_anyone_named) or self.bars_address(request)

    def refresh(self, poll_time: int) -> None:
        if self._reads_bans:
            active_bans.poll(poll_time)

    def _ban_on(self, caller: Caller, now: int) -> ActiveBan | None:
        ban = active_bans.find(self._ban_rules, caller.client.id, now) if active_bans.on_addresses else None
        if ban is None and active_bans.on_customers and caller.identified:
            ban = active_bans.find(self._ban_rules, caller.subject.id, now)
        is_allowed = (
            ban and self._allows.until and self._allows.covers(caller, now, _may_resolve(caller, ban))
        )
        return None if is_allowed else ban


def gate_for(book: Rulebook) -> BlocksAndBans | None:
    return BlocksAndBans(book) if book.blocks.until or book.ban_rules else None


def cause_of(evaluation: Evaluation) -> Cause:
    cause = evaluation.barrier and evaluation.barrier.cause
    return cause if isinstance(cause, Cause) else Cause()


def _may_resolve(caller: Caller, ban: ActiveBan) -> bool:
    """The resolver may look up an API key, which it must not do for a banned address that has no session."""
    return ban.subject != caller.client.id or caller.user is not None
