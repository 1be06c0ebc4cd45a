"""Where features plug into the request path. wiring.py fills these in as Django starts.

The limiter may not import the features, so their objects are typed as Any, and the comments say what the
limiter needs of each.
"""

from collections.abc import Callable
from typing import Any

from .. import stores
from ..core.operations import Reply

# Where stored limits come from: the module rules/selection.py.
#
#   rulebook(now)               all the stored rules, as a Rulebook
#   warm_rulebook(now)          the same, or None if getting it would take I/O
#   choose_limits(evaluation)   the LimitSet that applies, under the caller's plan and overrides
#   choose_plan(evaluation)     the caller's PlanChoice
#
# Of a Rulebook, the limiter uses only these.
#
#   match(request, resolver_match, groups, by_url)   the request's MatchedEndpoints
#   everywhere                  the MatchedEndpoints of all the endpoints at once, for a report
#   key_of(rule)                the limit key, under which usage, credits and caps are stored
#   gate                        what gate_for() has returned for this rulebook
stored_limits: Any

# Takes a Rulebook, and returns the gate that refuses blocked and banned callers before anything is counted
# (bans/gate.py). It returns None if the rules have no blocks or bans, so that requests pay nothing for them.
#
#   barrier(evaluation)         a Barrier if this caller is refused, or else None
#   may_bar(request)            False if barrier() is sure to find nothing; it does no I/O
#   bars_address(request)       whether to refuse before credentials are looked up; it does no I/O
#   refresh(poll_time)          called whenever the worker looks for changes to the rules
gate_for: Callable[[Any], Any]

# Counts responses for the ban rules: the module bans/banning.py. It is given the status that the client gets,
# after every middleware, and only if our middleware is installed.
#
#   may_count(state, status)    False if count_response() is sure to do nothing; it does no I/O
#   count_response(request, state, status)
status_counter: Any

# Sends any StoreCall that has a quota in it, and records the usage: quotas/metering.py.
run_with_quotas: Callable[[Any, stores.Run], Reply]

# Each observer is given the RequestState of every request that has been evaluated, as it finishes. It is also
# given that of a reservation which the store has answered, and of a charge() outside a request; those have no
# `steps`. Limiter tells no observer. An observer may run on the event loop, so it must do no I/O, and must
# not raise. Refusals are also sent as the signal `limit_exceeded`, as they happen.
observers: list[Callable[[Any], None]] = []
