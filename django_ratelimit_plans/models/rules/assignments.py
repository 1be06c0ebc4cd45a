"""Assignments. A subject has at most two: a lasting one, which is its subscription, and a trial."""

from typing import Any

from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models, router, transaction
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from .plans import Plan
from .subjects import SubjectRule, expiry_slot, live, now

MAX_SEATS = 1_000_000


class Assignment(SubjectRule):
    plan = models.ForeignKey(
        Plan,
        models.PROTECT,
        related_name="assignments",
        null=True,
        blank=True,
        verbose_name=_("plan"),
        help_text=_(
            "Leave empty to set only the billing day. One that expires (a trial) wins while it lasts."
        ),
    )
    quota_day = models.PositiveSmallIntegerField(
        _("billing day"),
        null=True,
        blank=True,
        validators=[MinValueValidator(1), MaxValueValidator(31)],
        help_text=_("The day of the month on which monthly quotas start again. Leave empty for the first."),
    )
    anchor = models.DateTimeField(
        _("billing anchor"),
        null=True,
        blank=True,
        help_text=_("In place of a billing day: monthly quotas start again at this day and time."),
    )
    quantity = models.PositiveIntegerField(
        _("seats"),
        default=1,
        db_default=1,
        blank=True,
        validators=[MinValueValidator(1), MaxValueValidator(MAX_SEATS)],
        help_text=_("Limits that are per seat are multiplied by this."),
    )
    ends_at = models.DateTimeField(
        _("subscription ends at"), null=True, blank=True, help_text=_("Leave empty if it goes on.")
    )
    then = models.ForeignKey(
        Plan,
        models.PROTECT,
        related_name="later_assignments",
        null=True,
        blank=True,
        verbose_name=_("plan after that"),
        help_text=_("Leave empty for the default plan."),
    )
    # Only set_subscription() gives these.
    as_of = models.BigIntegerField(null=True, editable=False)  # of its latest call, in milliseconds
    trial_ends_at = models.DateTimeField(null=True, editable=False)  # of the subscription's own plan
    slot = expiry_slot()

    keeps_subject = False  # if set, saving does not ask which subject the stored row has

    class Meta:
        verbose_name = _("assignment")
        verbose_name_plural = _("assignments")
        constraints = [models.UniqueConstraint(fields=["subject", "slot"], name="ratelimit_one_assignment")]

    def __str__(self) -> str:
        then = f" → {self.then}" if self.then_id else ""
        return f"{self.subject}: {self.plan or gettext('the default plan')}{then}"

    @property
    def has_ended(self) -> bool:
        return bool(self.ends_at and self.ends_at <= now())

    @property
    def present_plan(self) -> Plan | None:
        return self.then if self.has_ended else self.plan

    def seats_under(self, plan: Plan | None) -> int:
        """Seats go on under a later plan, unless that is a default one."""
        return self.quantity if plan and plan.default_for == "nobody" else 1

    def apply_ending(self) -> None:
        """Makes the row say outright what holds after `ends_at`. It does not save it."""
        self.plan, self.quantity = self.then, self.seats_under(self.then)
        self.ends_at = self.then = self.trial_ends_at = None

    @property
    def is_blank(self) -> bool:
        """Having no row would mean the same."""
        return not (self.plan_id or self.quota_day or self.anchor or self.as_of)

    def save(self, **options: Any) -> None:
        with transaction.atomic(router.db_for_write(Assignment)):  # billing/billing_day.py may add a row
            super().save(**options)

    def save_base(self, *args: Any, **options: Any) -> None:
        """A trial takes the place of one that has ended, and its billing day."""
        ended = (
            self.others().filter(subject=self.subject, expires_at__lte=now()).first()
            if self.expires_at
            else None
        )
        if ended:
            self.quota_day = self.quota_day or ended.quota_day
            ended.delete()
        super().save_base(*args, **options)

    def clean(self) -> None:
        super().clean()
        self.quantity = self.quantity or 1
        needs_plan = self.is_blank or self.expires_at or self.ends_at or self.quantity > 1
        if self.plan_id is None and needs_plan:
            raise ValidationError({"plan": gettext("Choose a plan.")})
        if self.expires_at and (self.anchor or self.ends_at or self.then_id or self.quantity > 1):
            message = gettext("Only a trial expires. A subscription's seats, anchor and end need this empty.")
            raise ValidationError({"expires_at": message})
        if self.anchor and self.quota_day:
            raise ValidationError({"quota_day": gettext("Give a billing day or an anchor, but not both.")})
        if self.then_id and not self.ends_at:
            raise ValidationError(
                {"ends_at": gettext("Say when the subscription ends, for another to follow.")}
            )
        if self.anchor and self.ends_at and self.ends_at < self.anchor:
            raise ValidationError({"ends_at": gettext("The subscription ends before its anchor.")})
        if (
            live(self.others())
            .filter(subject=self.subject, expires_at__isnull=self.expires_at is None)
            .exists()
        ):
            message = gettext(
                "A customer has one lasting assignment and one that expires. Edit the existing one."
            )
            raise ValidationError({"subject": message})
