"""charge(): recording a cost that is known only after the work."""

import logging
from contextlib import suppress
from functools import lru_cache
from typing import Any

from ..conf import conf
from ..core.errors import StoreError
from ..core.operations import FORCE
from ..core.specs import check_cost
from ..db.writer import writer
from ..identity.caller import Caller
from .counting import Check, run_checks
from .entry_points import groups_of
from .evaluation import EVERYWHERE, Target, evaluate
from .state import RequestState, state_of

logger = logging.getLogger("django_ratelimit_plans")


def charge(request: Any, name: str, amount: int) -> None:
    """Records `amount` against the caller's limit of that name, even past the limit."""
    if not check_cost(amount) or not conf().enabled:
        return
    state, name = state_of(request), name.lower()
    checks = [check for check in state.checks if check.rule.name == name] or _checks_from_other_endpoints(
        request, state, name
    )
    charges = [check.with_action(FORCE, amount) for check in checks if check.rule.algorithm != "concurrency"]
    if not charges:
        return
    with suppress(StoreError):  # the breaker has logged it, and the work is done either way
        run_checks(charges)
        state.note_latest(charges)
    state.keep_for_refund(charges)
    if not state.finisher:  # as in a stream, which may flow for long before its request ends
        writer.write_due()


def _checks_from_other_endpoints(request: Any, state: RequestState, name: str) -> list[Check]:
    """For a limit that the request did not meet, as on another endpoint. The work counts all the same."""
    caller = Caller(request, state)
    here = evaluate(caller, Target(groups=groups_of(state.entries)))
    if name not in here.book.stored.by_name:
        _warn_of_name(name)
        return []
    if here.scope.exempt:
        return []
    anywhere = evaluate(caller, Target(EVERYWHERE))
    return anywhere.checks(limit for limit in anywhere.limit_set.limits if limit.rule.name == name)


@lru_cache(maxsize=100)
def _warn_of_name(name: str) -> None:
    logger.warning("charge() names the limit %r, which does not exist; nothing is recorded.", name)
