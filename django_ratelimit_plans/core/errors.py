"""The errors that every layer may raise or catch, and the logger."""

import logging

from .decision import Decision

# Projects configure the app's logger by this name. insights/alerts.py has a child of it.
logger = logging.getLogger("django_ratelimit_plans")


def gettext_noop(message: str) -> str:
    """Marks a message for makemessages. The layers that have Django translate it."""
    return message


class RuleError(ValueError):
    """A rule that cannot be understood. It keeps its template, so that a form can show it translated."""

    def __init__(self, template: str, field: str = "", **values: object) -> None:
        self.template = template
        self.field = field
        self.values = {name: str(value)[:120] for name, value in values.items()}
        super().__init__(template % self.values)


class StoreError(Exception):
    """The store could not be reached, or would not do the work."""


class LimitExceeded(Exception):
    """reserve() was refused. In a guarded view it becomes the usual 429."""

    def __init__(self, decision: Decision) -> None:
        super().__init__(decision)
        self.decision = decision

    def __str__(self) -> str:
        decision = self.decision
        advice = f"Retry in {decision.retry_after} s." if decision.retry_after else "Waiting will not help."
        return f"Refused by {decision.name!r} ({decision.reason}). {advice}"
