"""The ledger of quota usage, prepaid credits, and threshold notices. metering/ says how they are kept."""

from django.db import models
from django.utils.translation import gettext_lazy as _

from ..core.subjects import MAX_ID_LENGTH


class QuotaUsage(models.Model):
    """One quota counter on one day."""

    key = models.CharField(max_length=32)
    day = models.DateField(db_index=True)
    # Empty if the limit counts by something other than a subject.
    subject = models.CharField(max_length=MAX_ID_LENGTH, blank=True, db_index=True)
    name = models.CharField(max_length=100)
    used = models.BigIntegerField(default=0)  # on this day, less refunds
    # Empty for what came out of the period's amount; else "credits", "overage" or "shadow".
    part = models.CharField(max_length=10, blank=True, default="", db_default="")
    # Version 0.1.0's checkpoint, which migration 0004 copied to QuotaTotal. Its workers go on writing these
    # until they are restarted, and would lose their usage if the columns were gone.
    total = models.BigIntegerField(default=0)
    stamp = models.BigIntegerField(default=0)
    mark = models.BigIntegerField(default=0)

    class Meta:
        verbose_name = _("quota usage")
        verbose_name_plural = _("quota usage")
        default_permissions = ()
        unique_together = [("key", "day")]

    def __str__(self) -> str:
        return f"{self.subject} {self.name} {self.day}: {self.used}"


class QuotaTotal(models.Model):
    """What a quota counter should hold. Times are in milliseconds."""

    key = models.CharField(max_length=32, unique=True)
    used = models.BigIntegerField(default=0)  # in the period of `written_at`, since any reset, less refunds
    refunded = models.BigIntegerField(default=0)
    written_at = models.BigIntegerField(default=0)
    reset_at = models.BigIntegerField(default=0)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.key}: {self.used}"


class Receipt(models.Model):
    """Which of a worker's numbered batches of usage are in the ledger, so that none is added twice."""

    worker = models.CharField(max_length=32, unique=True)
    last_batch = models.BigIntegerField(default=0)  # the worker has itself added every batch up to this one
    recovered = models.JSONField(default=dict)  # by number, what others have added from its later journals
    written_at = models.BigIntegerField(default=0)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.worker}: {self.last_batch}"


class QuotaNotice(models.Model):
    """A threshold that has been signalled. The row keeps that to once a period, whatever Redis loses."""

    key = models.CharField(max_length=32)
    period_end = models.DateTimeField(db_index=True)
    percent = models.PositiveSmallIntegerField()
    amount = models.BigIntegerField(default=0, db_default=0)  # that it is a percent of; 0 from version 0.1.0
    subject = models.CharField(max_length=MAX_ID_LENGTH, blank=True)
    label = models.CharField(max_length=190, blank=True)
    name = models.CharField(max_length=100)

    class Meta:
        default_permissions = ()
        unique_together = [("key", "period_end", "percent", "amount")]

    def __str__(self) -> str:
        return f"{self.subject} {self.name}: {self.percent}%"


class CreditGrant(models.Model):
    """Credits that a subject was given on a quota. What it has spent of them is a counter in the ledger."""

    subject = models.CharField(max_length=MAX_ID_LENGTH)
    name = models.CharField(max_length=50)
    amount = models.BigIntegerField()
    counter = models.CharField(max_length=12)  # names that counter, which so outlives any change to the limit
    reference = models.CharField(max_length=255, blank=True)
    # A hash of the reference, or a random text. MariaDB would ignore the case of the reference itself.
    once = models.CharField(max_length=64)
    author = models.CharField(max_length=150, blank=True)
    granted_at = models.DateTimeField()

    class Meta:
        default_permissions = ()
        unique_together = [("subject", "name", "once")]

    def __str__(self) -> str:
        return f"{self.subject} {self.name}: {self.amount}"


class FormerBillingDay(models.Model):
    """The billing day that a subject had before a change, so that past periods stay as they were invoiced."""

    subject = models.CharField(max_length=MAX_ID_LENGTH, db_index=True)
    quota_day = models.PositiveSmallIntegerField()
    until = models.DateField()  # the first day that belongs to a period of the next billing day

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.subject}: {self.quota_day}"
