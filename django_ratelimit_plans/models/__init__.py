from .bans import Ban, BanRule
from .billing import (
    ClosedPeriod,
    CreditGrant,
    FormerBillingDay,
    QuotaNotice,
    QuotaShare,
    QuotaTotal,
    QuotaUsage,
    Receipt,
    TermsChange,
    UsageAccount,
    UsageLine,
)
from .insights import KnownSubject, LimitTraffic, MemberUsage, Tally, Violation
from .login import LoginRule
from .pages import Customer, Explain, Lockout, Overview
from .rules.limits import Endpoint, Limit, Plan
from .rules.subjects import AccessRule, Assignment, Override
from .stores import Counter, IndexEntry, JournalLine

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
