from .bans import Ban, BanRule
from .billing import (
    ClosedPeriod,
    CreditGrant,
    FormerBillingDay,
    QuotaNotice,
    QuotaTotal,
    QuotaUsage,
    Receipt,
    TermsChange,
    UsageAccount,
    UsageLine,
)
from .counters import Counter, IndexEntry, JournalLine
from .customers import KnownSubject, MemberUsage, QuotaShare
from .logins import LoginRule
from .pages import Customer, Explain, Lockout, Overview
from .records import LimitTraffic, Tally, Violation
from .rules import Endpoint, Limit, Plan
from .subjects import AccessRule, Assignment, Override

__all__ = [
    "AccessRule",
    "Assignment",
    "Ban",
    "BanRule",
    "ClosedPeriod",
    "Counter",
    "CreditGrant",
    "Customer",
    "Endpoint",
    "Explain",
    "FormerBillingDay",
    "IndexEntry",
    "JournalLine",
    "KnownSubject",
    "Limit",
    "LimitTraffic",
    "Lockout",
    "LoginRule",
    "MemberUsage",
    "Override",
    "Overview",
    "Plan",
    "QuotaNotice",
    "QuotaShare",
    "QuotaTotal",
    "QuotaUsage",
    "Receipt",
    "Tally",
    "TermsChange",
    "UsageAccount",
    "UsageLine",
    "Violation",
]
