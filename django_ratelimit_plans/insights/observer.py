"""Notes what the admin shows of each finished request: its customer, and how near each limit it came."""

from ..db.times import QUARTER_HOUR
from ..limiter.state import RequestState
from .customers.known import known_subjects
from .statistics import statistics, write_admitted
from .traffic.recording import note_positions
from .violations import MINUTE_MS


def observe(state: RequestState) -> None:
    """The limiter's observer. It runs on every request, so it only adds to buffers in memory."""
    evaluation = state.evaluation
    assert evaluation is not None
    caller, minute = evaluation.caller, evaluation.now - evaluation.now % MINUTE_MS
    # Daily figures are buffered by the quarter hour, since midnight begins one in every time zone.
    quarter_hour = minute - minute % QUARTER_HOUR
    is_admitted_request = state.steps and state.refusal is None

    # Finding the subject may load a session, so the subject is noted only if a limit has found it already.
    if (subject := caller.__dict__.get("subject")) and not subject.anonymous:
        known_subjects.note(subject, "", evaluation.now)
        for member in caller.members:
            known_subjects.note(member, subject.id, evaluation.now)

    has_stored_limits = evaluation.matched.limit_names
    with statistics.lock:
        if is_admitted_request and (state.call or state.unanswered or has_stored_limits):
            admitted = write_admitted, minute
            statistics.pending[admitted] = statistics.pending.get(admitted, 0) + 1
        if has_stored_limits:
            note_positions(state, caller, quarter_hour)
