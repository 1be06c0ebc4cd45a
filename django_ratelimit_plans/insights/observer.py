"""Plugging insights into the limiter, the writer, the report on an edit, and signals.

Noting what a finished decision shows: its customer, its admission, and how near each limit it came.
"""

from ..db.times import QUARTER_HOUR
from ..limiter.state import RequestState
from .customers.known import known_subjects, write_member_requests
from .statistics import statistics, write_admitted
from .traffic.recording import note_positions
from .violations import MINUTE_MS


def observe(state: RequestState) -> None:
    evaluation = state.evaluation
    assert evaluation is not None
    caller, minute = evaluation.caller, evaluation.now - evaluation.now % MINUTE_MS
    quarter_hour = minute - minute % QUARTER_HOUR  # fine enough for what is kept by day
    is_admitted_request = state.steps and state.refusal is None

    # Finding the subject may load a session, so it is noted only where a limit has needed it.
    if (subject := caller.__dict__.get("subject")) and not subject.anonymous:
        known_subjects.note(subject, "", evaluation.now)
        for member in caller.members:
            known_subjects.note(member, subject.id, evaluation.now)
            if is_admitted_request:
                statistics.add((write_member_requests, subject.id, member.id, quarter_hour), 1)

    has_stored_limits = evaluation.matched.limit_names
    with statistics.lock:
        if is_admitted_request and (state.call or state.unanswered or has_stored_limits):
            admitted = write_admitted, minute
            statistics.pending[admitted] = statistics.pending.get(admitted, 0) + 1
        if has_stored_limits:
            note_positions(state, caller, quarter_hour)
