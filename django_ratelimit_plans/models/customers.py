"""What is remembered of customers, for the functions and pages that have no request to find it from."""

from django.db import models

from ..core.subjects import MAX_ID_LENGTH


class KnownSubject(models.Model):
    """A user, an organisation or a key, as its latest request showed it. Addresses are not kept."""

    subject = models.CharField(max_length=MAX_ID_LENGTH, unique=True)
    label = models.CharField(max_length=190, blank=True, db_index=True)
    resolver_plan = models.CharField(max_length=50, blank=True)  # whether or not an assignment beat it
    counted_as = models.CharField(max_length=MAX_ID_LENGTH, blank=True)  # whose allowance a member spends
    # It is brought up to date once a day. It is 0 for a subject that has an assignment, but has sent nothing.
    seen_at = models.BigIntegerField(default=0)
    own_at = models.BigIntegerField(default=0)  # likewise, of a request that spent its own allowance

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(fields=["counted_as", name], name=f"ratelimit_k_{name}")
            for name in ("seen_at", "label")
        ]

    def __str__(self) -> str:
        return self.label or self.subject


class MemberUsage(models.Model):
    """The admitted requests of one user or key, on one day, that spent an organisation's allowance."""

    subject = models.CharField(max_length=MAX_ID_LENGTH)
    day = models.DateField(db_index=True)
    member = models.CharField(max_length=MAX_ID_LENGTH)
    requests = models.BigIntegerField(default=0)

    class Meta:
        default_permissions = ()
        unique_together = [("subject", "day", "member")]

    def __str__(self) -> str:
        return f"{self.subject} {self.member} {self.day}: {self.requests}"


class QuotaShare(models.Model):
    """How much of a quota was used when its counter was last read. It only ranks customers."""

    key = models.CharField(max_length=32, unique=True)
    subject = models.CharField(max_length=MAX_ID_LENGTH, db_index=True)
    share = models.FloatField(db_index=True)
    period_end = models.BigIntegerField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.subject}: {self.share:.0%}"
