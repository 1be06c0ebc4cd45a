"""Quota history and threshold notices."""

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
    # The checkpoint, from which a counter that Redis has lost resumes:
    total = models.BigIntegerField(default=0)  # what the counter held for its whole period
    stamp = models.BigIntegerField(default=0)  # the store's time then, in milliseconds
    mark = models.BigIntegerField(default=0)  # the counter's version then

    class Meta:
        verbose_name = _("quota usage")
        verbose_name_plural = _("quota usage")
        default_permissions = ()
        unique_together = [("key", "day")]

    def __str__(self) -> str:
        return f"{self.subject} {self.name} {self.day}: {self.used}"


class QuotaNotice(models.Model):
    """A threshold that has been signalled. The row keeps that to once a period, whatever Redis loses."""

    key = models.CharField(max_length=32)
    period_end = models.DateTimeField(db_index=True)
    percent = models.PositiveSmallIntegerField()
    subject = models.CharField(max_length=MAX_ID_LENGTH, blank=True)
    label = models.CharField(max_length=190, blank=True)
    name = models.CharField(max_length=100)

    class Meta:
        default_permissions = ()
        unique_together = [("key", "period_end", "percent")]

    def __str__(self) -> str:
        return f"{self.subject} {self.name}: {self.percent}%"
