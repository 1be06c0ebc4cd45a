"""charge(): costs that are known only after the work."""

import logging
from contextlib import suppress
from functools import lru_cache
from typing import Any

from asgiref.sync import sync_to_async

from ..conf import conf
from ..core.meters import check_cost
from ..core.steps import FORCE
from ..identity.caller import Caller
from ..models import buffers
from ..policy.cache import policy
from ..policy.rulebook import Scope
from ..stores import StoreError
from .counting import count
from .selection import select
from .visit import state_of, visit_of

logger = logging.getLogger("django_ratelimit_plans")


def charge(request: Any, name: str, amount: int) -> None:
    """Records `amount` against the caller's limit of that name, even into debt."""
    if not check_cost(amount) or not conf().enabled:
        return
    visit, name = visit_of(request), name.lower()
    met = [check for check in visit.checks.values() if check.rule.name == name]
    if not met:  # no entry point applied it, yet the work was done
        book = policy.rulebook()
        if name not in book.named:
            _warn_of_name(name)
        elif not book.scope(request.method, request.path_info, request.resolver_match, visit.groups).exempt:
            met = select(book, Caller(request), Scope(names=(name,)))
    charges = [check.then(FORCE, amount) for check in met if check.rule.algorithm != "concurrency"]
    if charges:
        with suppress(StoreError):  # the breaker has reported it, and the work is done either way
            count(charges)
            visit.add_charges(charges)
        if not state_of(request).get("_ratelimit_claimed"):
            buffers.settle()  # in a stream, which may flow for long before its request finishes


acharge = sync_to_async(charge)


@lru_cache(maxsize=100)
def _warn_of_name(name: str) -> None:
    logger.warning("charge() names the limit %r, which does not exist; nothing is recorded.", name)
