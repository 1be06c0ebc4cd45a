from .logins import LoginRule
from .pages import Customer, Explain, Lockout, Overview
from .records import Tally, Violation
from .rules import Endpoint, Limit, Plan
from .subjects import AccessRule, Assignment, Override
from .usage import QuotaNotice, QuotaUsage

__all__ = [
    "AccessRule",
    "Assignment",
    "Customer",
    "Endpoint",
    "Explain",
    "Limit",
    "Lockout",
    "LoginRule",
    "Override",
    "Overview",
    "Plan",
    "QuotaNotice",
    "QuotaUsage",
    "Tally",
    "Violation",
]
