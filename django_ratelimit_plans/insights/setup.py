"""Plugging insights into the limiter, the writer, the report on an edit, and signals."""

from ..db.writer import writer
from ..limiter import seams
from ..rules import impact
from ..rules.impact.callers import traffic_records
from . import violations
from .customers import forgetting
from .customers.known import known_subjects
from .observer import observe
from .statistics import statistics
from .traffic.lowering import has_traffic, lowered_amounts


def connect() -> None:
    seams.observers.append(observe)
    impact.reporters.append(lowered_amounts)
    traffic_records.append(has_traffic)
    writer.add(violations.violation_log, violations.shed_log, known_subjects, statistics)
    violations.connect()
    forgetting.connect()
