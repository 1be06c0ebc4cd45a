"""Signals. docs/reference.md lists their arguments. A receiver that raises is logged, and fails nothing."""

from django.dispatch import Signal

banned = Signal()
limit_exceeded = Signal()
login_locked = Signal()
quota_threshold = Signal()
store_failed = Signal()
store_recovered = Signal()
violation_started = Signal()
