from .bans import Ban, BanRule
from .billing import (
    ChargeReference,
    Checkpoint,
    CreditGrant,
    FormerBillingDay,
    OverageCap,
    QuotaNotice,
    Receipt,
    Statement,
    StripeSubscriptions,
    TermsChange,
    UsageAccount,
    UsageCorrection,
    UsageLine,
)
from .insights import ForgottenSubject, KnownSubject, LimitTraffic, MemberUsage, Tally, Violation
from .login import FailedLogin, LoginRule
from .pages import Customer, Explain, Lockout, Overview
from .rules.assignments import Assignment
from .rules.endpoints import Endpoint
from .rules.limits import Limit, RenamedLimit
from .rules.plans import Plan
from .rules.revisions import Revision, RuleChange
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
    "FailedLogin",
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
    "Receipt",
    "RenamedLimit",
    "Revision",
    "RuleChange",
    "Statement",
    "StripeSubscriptions",
    "Tally",
    "TermsChange",
    "UsageAccount",
    "UsageCorrection",
    "UsageLine",
    "Violation",
]
