"""The tables of usage and billing. quotas/ledger/ writes the usage, and billing/ works out who pays.

These rows refer to a limit by its key, which a rename does not change. rules/names.py translates between
keys and names.
"""

from django.db import models

from ..core.subjects import MAX_ID_LENGTH
from .base import Record


class UsageAccount(Record):
    """Groups one customer's usage lines on one quota. Whoever changes the lines locks this row first."""

    tag = models.CharField(max_length=16)  # the hash of whom it counts, as in its counters' keys
    # An account with no subject has its counter's id here, in place of a limit's key.
    limit_key = models.CharField(max_length=100, db_index=True)
    subject = models.CharField(max_length=MAX_ID_LENGTH, blank=True, db_index=True)
    # The payer of the latest line. It also applies to lines from version 0.2.0, which name no payer.
    payer = models.CharField(max_length=MAX_ID_LENGTH, blank=True, default="", db_default="")
    # All usage before this time is in statements. It is 0 if no period has been closed, and MAX_VALUE if no
    # usage is waiting for a statement.
    stated_until = models.BigIntegerField(default=0, db_default=0)
    # quotas/ledger/ledgers.py's Total, as JSON. If it is None, the next write works it out from the lines.
    total = models.CharField(max_length=200, null=True)  # noqa: DJ001
    allowance = models.BigIntegerField(null=True)  # as QuotaBalance.allowance; None until bill() has said
    # The share of the allowance that is used, and the end of its period. They serve only to rank customers.
    share = models.FloatField(null=True, db_index=True)
    share_until = models.BigIntegerField(null=True)

    class Meta(Record.Meta):
        unique_together = [("tag", "limit_key")]


class UsageLine(Record):
    """A stretch of usage under one set of terms. Times are in milliseconds.

    UsageLine in billing/bill.py, and Terms and OwnTerms in core/terms.py, describe the columns.
    """

    account = models.ForeignKey(UsageAccount, models.CASCADE, db_index=False)
    counter = models.CharField(max_length=12)
    day = models.DateField()
    at = models.BigIntegerField()
    sequence = models.BigIntegerField(default=0)
    last_reset_at = models.BigIntegerField(default=0)
    period_start = models.BigIntegerField()
    period_end = models.BigIntegerField()
    amount = models.BigIntegerField(default=0)
    is_soft = models.BooleanField(default=False)
    grants = models.IntegerField(default=0)
    is_lifted = models.BooleanField(default=False)
    ended_grants = models.IntegerField(default=0, db_default=0)
    max_overage = models.BigIntegerField(null=True)
    is_monthly = models.BooleanField(default=True, db_default=True)
    is_anchored = models.BooleanField(default=False, db_default=False)
    plan = models.CharField(max_length=50, blank=True, default="", db_default="")
    payer = models.CharField(max_length=MAX_ID_LENGTH, blank=True, default="", db_default="")
    seats = models.BigIntegerField(default=1, db_default=1)
    own_cap = models.BigIntegerField(null=True)
    has_override = models.BooleanField(default=False, db_default=False)
    raised_to = models.BigIntegerField(default=0, db_default=0)
    used = models.BigIntegerField(default=0)
    refunded = models.BigIntegerField(default=0)
    paid_by = models.CharField(max_length=10, blank=True)

    class Meta(Record.Meta):
        indexes = [models.Index(fields=["account", "at"], name="ratelimit_line_order")]


class UsageGroup(Record):
    """What one member used of a usage line, with one set of tags. See quotas/ledger/groups.py."""

    # Pruning deletes these rows itself. A cascade would have Django load every line that it deletes.
    line = models.ForeignKey(UsageLine, models.DO_NOTHING, related_name="groups", db_constraint=False)
    group = models.TextField()
    used = models.BigIntegerField()
    stated = models.BigIntegerField(null=True)  # `used` as it stood when the line's statement was closed


class UsageCorrection(Record):
    """Says that one plan's usage of one counter was recorded under a wrong quota.

    See billing/corrections.py.
    """

    counter = models.CharField(max_length=12)
    plan = models.CharField(max_length=50, blank=True)
    since = models.BigIntegerField()
    until = models.BigIntegerField(db_index=True)
    wrong = models.JSONField()  # as a Quota, like `right`
    right = models.JSONField()


class Checkpoint(Record):
    """A time from which an account's bill can start, without the earlier lines.

    A checkpoint whose `end` is 0 holds the credits that pruned lines had spent.
    """

    account = models.ForeignKey(UsageAccount, models.CASCADE, db_index=False)
    end = models.BigIntegerField()
    credits_spent = models.JSONField(default=list)  # ever, up to then, as pairs of a grant's pk and an amount
    # Inside a yearly quota's period, a summary of the earlier lines, which UsageLedger.summary() describes.
    # `credits_spent` is then what had been spent before those lines.
    summary = models.JSONField(null=True)

    class Meta(Record.Meta):
        unique_together = [("account", "end")]


class Receipt(Record):
    """Which of a worker's numbered batches of usage are in the ledger, so that none is added twice."""

    worker = models.CharField(max_length=32, unique=True)
    last_batch = models.BigIntegerField(default=0)  # the worker has itself added every batch up to this one
    recovered = models.JSONField(default=dict)  # by number, what has been added from its later journals
    written_at = models.BigIntegerField(default=0)


class QuotaNotice(Record):
    """A threshold that has been reached. The row keeps it to one signal a period, whatever Redis loses."""

    key = models.CharField(max_length=32)
    period_end = models.DateTimeField(db_index=True)
    percent = models.PositiveSmallIntegerField()
    amount = models.BigIntegerField(default=0, db_default=0)  # the allowance that `percent` is of
    subject = models.CharField(max_length=MAX_ID_LENGTH, blank=True)
    label = models.CharField(max_length=190, blank=True)
    plan = models.CharField(max_length=50, blank=True, default="", db_default="")  # as the resolver gave it
    limit_key = models.CharField(max_length=100)
    used = models.BigIntegerField(default=0, db_default=0)
    due_at = models.BigIntegerField(null=True, db_index=True)  # for its signal; None once that is delivered
    failures = models.IntegerField(default=0, db_default=0)

    class Meta(Record.Meta):
        unique_together = [("key", "period_end", "percent", "amount")]


class CreditGrant(Record):
    """Credits that a subject was given on a quota."""

    subject = models.CharField(max_length=MAX_ID_LENGTH)
    limit_key = models.CharField(max_length=100)
    amount = models.BigIntegerField()
    reference = models.CharField(max_length=255, blank=True)
    # A hash of the reference, or a random text. MariaDB would ignore the case of the reference itself.
    once = models.CharField(max_length=64)
    author = models.CharField(max_length=150, blank=True)
    granted_at = models.DateTimeField()
    expires_at = models.BigIntegerField(null=True)  # in milliseconds, as is `revoked_at`
    revoked_at = models.BigIntegerField(null=True)

    class Meta(Record.Meta):
        unique_together = [("subject", "limit_key", "once")]


class Waiver(Record):
    """Overage of a subject on a quota that is not to be invoiced."""

    subject = models.CharField(max_length=MAX_ID_LENGTH)
    limit_key = models.CharField(max_length=100)
    amount = models.BigIntegerField()
    parts = models.JSONField()  # which overage it covers, each as a WaivedPart of billing/period_bills.py
    reference = models.CharField(max_length=255)
    once = models.CharField(max_length=64)  # a hash of the reference
    reason = models.CharField(max_length=500, blank=True)
    author = models.CharField(max_length=150, blank=True)
    at = models.BigIntegerField()

    class Meta(Record.Meta):
        unique_together = [("subject", "limit_key", "once")]


class OverageCap(Record):
    """The most overage in one period that a subject wants on a quota."""

    subject = models.CharField(max_length=MAX_ID_LENGTH)
    limit_key = models.CharField(max_length=100)
    amount = models.BigIntegerField()

    class Meta(Record.Meta):
        unique_together = [("subject", "limit_key")]


class ChargeReference(Record):
    """Records that a charge with some reference has been made, so that a repeat is ignored."""

    once = models.CharField(max_length=64, unique=True)  # a hash of the subject, the limit and the reference
    at = models.BigIntegerField(db_index=True)
    # These are None once the charge is in the ledger. See quotas/ledger/references.py.
    pending_since = models.BigIntegerField(null=True, db_index=True)
    tag = models.CharField(max_length=16, null=True)  # noqa: DJ001
    lines = models.JSONField(null=True)  # as a journal would have them


class Statement(Record):
    """What one subject used of one quota in a billing period, as it stood at closing. Times are in ms."""

    account_id = models.BigIntegerField()  # no foreign key, as a statement outlives its usage lines
    subject = models.CharField(max_length=MAX_ID_LENGTH, db_index=True)
    limit_key = models.CharField(max_length=100)
    start = models.BigIntegerField()
    end = models.BigIntegerField()
    plan = models.CharField(max_length=50, blank=True)
    used = models.BigIntegerField(default=0)
    included = models.BigIntegerField(default=0)
    credits = models.BigIntegerField(default=0)
    overage = models.BigIntegerField(default=0)
    adjustment = models.BigIntegerField(default=0)  # the change in earlier periods' overage, less waivers
    due_by_plan = models.JSONField(default=dict)  # the overage and the adjustment
    # This period's overage by plan, as far as this statement and later adjustments have stated it.
    stated_by_plan = models.JSONField(default=dict)
    # For its breakdown: the pk, the day's ordinal and the usage of each line. Version 0.3.0 kept none.
    lines = models.JSONField(null=True)
    invoice = models.CharField(max_length=255, blank=True)  # its reference, once it has been invoiced

    class Meta(Record.Meta):
        unique_together = [("account_id", "start")]
        indexes = [
            models.Index(fields=["start", "id"], name="ratelimit_statement_order"),
            models.Index(fields=["invoice", "start", "id"], name="ratelimit_statement_invoice"),
        ]


class StripeSubscriptions(Record):
    """Which subscriptions a subject has had at Stripe. contrib/stripe.py chooses among them."""

    subject = models.CharField(max_length=MAX_ID_LENGTH, unique=True)
    by_id = models.JSONField(default=dict)
    in_force = models.CharField(max_length=255, blank=True)  # the id of the last one that set the plan


class FormerBillingDay(Record):
    """The billing day that a subject had before a change, so that past periods stay as they were invoiced."""

    subject = models.CharField(max_length=MAX_ID_LENGTH, db_index=True)
    quota_day = models.PositiveSmallIntegerField()
    time = models.IntegerField(null=True)  # as BillingDay.time
    # When the first period of the next billing day began: the day, and milliseconds after its midnight.
    until = models.DateField()
    until_time = models.IntegerField(default=0, db_default=0)
    # When the first year of the next billing day began, in milliseconds. Older versions left it None.
    year_until = models.BigIntegerField(null=True)


class TermsChange(Record):
    """Records an edit of a subject's plan, overrides, credits or caps, for quotas/ledger/stale_terms.py."""

    subject = models.CharField(max_length=MAX_ID_LENGTH, blank=True)
    at = models.BigIntegerField()
    before = models.JSONField(null=True)  # the subject's rows until then, each as a PolicyRow

    class Meta(Record.Meta):
        indexes = [models.Index(fields=["subject", "at"], name="ratelimit_terms_change")]
