"""Quota history, which is also what a vanished counter resumes from."""

from django.db import models
from django.utils.translation import gettext_lazy as _

from ..identity.subject import LONGEST_ID


class QuotaUsage(models.Model):
    """One quota counter on one day."""

    key = models.CharField(max_length=32)
    day = models.DateField(db_index=True)
    subject = models.CharField(
        max_length=LONGEST_ID, blank=True, db_index=True
    )  # empty if the key is not one
    name = models.CharField(max_length=100)
    used = models.BigIntegerField(default=0)  # on this day, less refunds
    # The checkpoint: the counter's total for its period, as of the store's time `stamp` and its write `mark`.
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


class QuotaNotice(models.Model):
    """A threshold that has been announced, so that it is announced once a period, whatever Redis forgets."""

    key = models.CharField(max_length=32)
    period_end = models.DateTimeField(db_index=True)
    percent = models.PositiveSmallIntegerField()
    subject = models.CharField(max_length=LONGEST_ID, blank=True)
    label = models.CharField(max_length=190, blank=True)
    name = models.CharField(max_length=100)

    class Meta:
        default_permissions = ()
        unique_together = [("key", "period_end", "percent")]

    def __str__(self) -> str:
        return f"{self.subject} {self.name}: {self.percent}%"
