from .bans import Ban, BanRule
from .billing import (
    ChargeReference,
    Checkpoint,
    CreditGrant,
    FormerBillingDay,
    OverageCap,
    QuotaNotice,
    QuotaShare,
    QuotaTotal,
    QuotaUsage,
    Receipt,
    Statement,
    StripeSubscriptions,
    TermsChange,
    UsageAccount,
    UsageLine,
)
from .insights import ForgottenSubject, KnownSubject, LimitTraffic, MemberUsage, Tally, Violation
from .login import LoginRule
from .pages import Customer, Explain, Lockout, Overview
from .rules.assignments import Assignment
from .rules.endpoints import Endpoint
from .rules.limits import Limit
from .rules.plans import Plan
from .rules.subjects import AccessRule, Override
from .stores import Counter, IndexEntry, JournalLine

__all__ = [
    "AccessRule",
    "Assignment",
    "Ban",
    "BanRule",
    "ChargeReference",
    "Checkpoint",
    "Counter",
    "CreditGrant",
    "Customer",
    "Endpoint",
    "Explain",
    "ForgottenSubject",
    "FormerBillingDay",
    "IndexEntry",
    "JournalLine",
    "KnownSubject",
    "Limit",
    "LimitTraffic",
    "Lockout",
    "LoginRule",
    "MemberUsage",
    "OverageCap",
    "Override",
    "Overview",
    "Plan",
    "QuotaNotice",
    "QuotaShare",
    "QuotaTotal",
    "QuotaUsage",
    "Receipt",
    "Statement",
    "StripeSubscriptions",
    "Tally",
    "TermsChange",
    "UsageAccount",
    "UsageLine",
    "Violation",
]
