"""The rules about one subject or network: overrides, allow and block rules, and assignments to plans.

The functions at the end find assignments in the database. rules/policy.py says how they apply to a request.
"""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models, router, transaction
from django.db.models import Case, Exists, F, OuterRef, Q, When
from django.utils import timezone
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ..conf import conf
from ..core import clock
from ..core.addresses import parse_network, resembles_address
from ..core.rates import parse_rate
from ..core.subjects import MAX_ID_LENGTH, parse_subject
from ..core.text import printable
from ..migrations._readable_times import readable_time
from .base import Validated, as_field_error, generated_integer, primary
from .plans import Plan

MAX_SEATS = 1_000_000
_SUBJECT_HELP = _("An id such as user:42, org:7 or ip:203.0.113.7.")


def now() -> datetime:
    """Returns the limiter's time in the form that `expires_at` has.

    This repeats db.times.to_datetime(), because the models may not import db/.
    """
    moment = datetime.fromtimestamp(clock.now() / 1000, UTC)
    return moment if settings.USE_TZ else timezone.make_naive(moment, timezone.get_default_timezone())


def live(rows: Any) -> Any:
    """Filters a queryset down to the rows that have not expired."""
    return rows.exclude(expires_at__lte=now())


def _is_out_of_range(value: object) -> bool:
    """Whether the value is a time that is too early or too late for a rule."""
    if not isinstance(value, datetime):
        return False
    # Without USE_TZ, a migration stores the latest time as if it were local.
    zones = [value.tzinfo] if value.tzinfo else [UTC, timezone.get_default_timezone()]
    return not any(clock.EARLIEST <= value.replace(tzinfo=zone) <= clock.LATEST for zone in zones)


def expiry_slot() -> Any:
    """Returns a column that is 0 for a lasting row and 1 for one that expires. A subject may have both."""
    return generated_integer(models.Case(models.When(expires_at__isnull=True, then=0), default=1))


class SubjectRule(Validated):
    subject = models.CharField(_("customer"), max_length=MAX_ID_LENGTH, help_text=_SUBJECT_HELP)
    expires_at = models.DateTimeField(
        _("expires at"), null=True, blank=True, help_text=_("It ends by itself then. Leave empty to keep it.")
    )

    class Meta:
        abstract = True

    @property
    def has_expired(self) -> bool:
        return bool(self.expires_at and self.expires_at <= now())

    def clean(self) -> None:
        with as_field_error("subject"):
            self.subject = parse_subject(self.subject, conf().ipv6_prefix).id if self.subject.strip() else ""
        for field in self._meta.fields:
            if field.editable and _is_out_of_range(getattr(self, field.attname, None)):
                message = gettext("Give a time from 1970-01-01 to 9000-01-01 (UTC), or leave it empty.")
                raise ValidationError({field.name: message})


class Override(SubjectRule):
    name = models.SlugField(
        _("limit name"), help_text=_("The limit that it replaces, for this customer alone.")
    )
    rate = models.CharField(
        _("rate"),
        max_length=60,
        help_text=_("Such as 5000/month. Keep the limit's own period, or what they have used starts from 0."),
    )
    reason = models.CharField(_("reason"), max_length=500, blank=True, help_text=_("For your colleagues."))
    only_raises = models.BooleanField(
        _("only raises"),
        default=False,
        db_default=False,
        help_text=_("It then has no effect while the customer's plan allows more."),
    )
    author = models.CharField(_("author"), max_length=150, blank=True, editable=False)
    slot = expiry_slot()

    class Meta:
        verbose_name = _("custom limit")
        verbose_name_plural = _("custom limits")
        constraints = [
            models.UniqueConstraint(fields=["subject", "name", "slot"], name="ratelimit_one_override"),
            readable_time("expires_at"),
        ]

    def __str__(self) -> str:
        return f"{self.subject}: {self.name} {self.rate}"

    def save_base(self, *args: Any, **options: Any) -> None:
        if self.expires_at:  # a temporary override takes the place of one that has expired
            self.others().filter(subject=self.subject, name=self.name, expires_at__lte=now()).delete()
        super().save_base(*args, **options)

    def clean(self) -> None:
        super().clean()
        self.name = self.name.lower()
        if self.rate:  # an empty field has its own error
            with as_field_error("rate"):
                parse_rate(self.rate)
        if (
            live(self.others())
            .filter(subject=self.subject, name=self.name, expires_at__isnull=self.expires_at is None)
            .exists()
        ):
            message = gettext(
                "A customer can have one lasting custom limit of a name, and one that expires. Edit the "
                "existing one."
            )
            raise ValidationError({"name": message})


class AccessRule(SubjectRule):
    class Action(models.TextChoices):
        ALLOW = "allow", _("Allow: lift the limits that are set in this admin")
        BLOCK = "block", _("Block: refuse everything")

    action = models.CharField(
        _("action"),
        max_length=10,
        choices=Action,
        help_text=_("Somebody who is both blocked and allowed is blocked."),
    )
    subject = models.CharField(
        _("customer"), max_length=MAX_ID_LENGTH, blank=True, db_index=True, help_text=_SUBJECT_HELP
    )
    network = models.CharField(
        _("network"),
        max_length=50,
        blank=True,
        help_text=_("Or an address or network, such as 203.0.113.0/24."),
    )
    reason = models.CharField(_("reason"), max_length=500, blank=True, help_text=_("For your colleagues."))

    class Meta:
        verbose_name = _("access rule")
        verbose_name_plural = _("access rules")
        constraints = [readable_time("expires_at")]

    def __str__(self) -> str:
        return f"{self.action} {self.subject or self.network}"

    def clean(self) -> None:
        with as_field_error("subject"):
            if resembles_address(self.subject.strip()):
                self.subject = str(parse_network(self.subject))
        super().clean()
        if bool(self.subject) == bool(self.network):
            raise ValidationError(gettext("Give a customer or a network, but not both."))
        if self.network:
            with as_field_error("network"):
                self.network = str(parse_network(self.network))


class Assignment(SubjectRule):
    """A subject's plan. A subject has at most two: a lasting one, which is its subscription, and a trial."""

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
        _("exact start of billing"),
        null=True,
        blank=True,
        help_text=_(
            "In place of a billing day: monthly quotas start again at this day and time, and yearly ones on "
            "its anniversary."
        ),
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
    # Only set_subscription() sets the next two fields.
    as_of = models.BigIntegerField(null=True, editable=False)  # the latest call's `as_of`, in milliseconds
    trial_ends_at = models.DateTimeField(null=True, editable=False)  # ends a trial of the subscribed plan
    slot = expiry_slot()

    keeps_subject = False  # if set, saving does not ask which subject the stored row has

    class Meta:
        verbose_name = _("assignment")
        verbose_name_plural = _("assignments")
        constraints = [
            models.UniqueConstraint(fields=["subject", "slot"], name="ratelimit_one_assignment"),
            *map(readable_time, ("expires_at", "anchor", "ends_at", "trial_ends_at")),
        ]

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
        """Returns the seats that carry over to a later plan. A default plan, or no plan, has only one."""
        return self.quantity if plan and plan.default_for == "nobody" else 1

    def apply_ending(self) -> None:
        """Rewrites the fields to what holds after `ends_at`, without saving the row."""
        self.plan, self.quantity = self.then, self.seats_under(self.then)
        self.ends_at = self.then = self.trial_ends_at = None

    @property
    def is_blank(self) -> bool:
        """Whether the row says nothing, so that having no row would mean the same."""
        return not (self.plan_id or self.quota_day or self.anchor or self.as_of)

    def save(self, **options: Any) -> None:
        with transaction.atomic(router.db_for_write(Assignment)):  # subscriptions/schedule.py may add a row
            super().save(**options)

    def save_base(self, *args: Any, **options: Any) -> None:
        """A new trial takes the place of an expired one, and inherits its billing day."""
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
            message = gettext(
                "Only a trial expires. Leave this empty to set seats, a start of billing or an end."
            )
            raise ValidationError({"expires_at": message})
        if self.anchor and self.quota_day:
            raise ValidationError(
                {"quota_day": gettext("Give a billing day or an exact start, but not both.")}
            )
        if self.then_id and not self.ends_at:
            raise ValidationError(
                {"ends_at": gettext("Say when the subscription ends, for another to follow.")}
            )
        if self.anchor and self.ends_at and self.ends_at < self.anchor:
            raise ValidationError({"ends_at": gettext("The subscription ends before its billing starts.")})
        if (
            live(self.others())
            .filter(subject=self.subject, expires_at__isnull=self.expires_at is None)
            .exists()
        ):
            message = gettext(
                "A customer has one lasting assignment and one that expires. Edit the existing one."
            )
            raise ValidationError({"subject": message})


def clear_ended_assignments(plans: Iterable[Plan]) -> None:
    """Removes the plans from assignments that have ended, which would keep the plans from being deleted.

    A billing day that only a trial held is kept.
    """
    rows = primary(Assignment).filter(plan__in=list(plans))
    for ended in rows.filter(ends_at__lte=now()):
        ended.apply_ending()
        if ended.is_blank:
            ended.delete()
        else:
            ended.save()
    for trial in rows.filter(expires_at__lte=now()):
        has_lasting = trial.others().filter(subject=trial.subject).exists()
        if trial.quota_day and not has_lasting:
            trial.plan = trial.expires_at = None
            trial.save()
        else:
            trial.delete()


def assignments_in_force(plan: Plan | None = None) -> Any:
    """Returns the assignments that give that plan now, or any plan, with the plan's pk as `plan_now`."""
    has_ended = Q(ends_at__lte=now())
    # A filter on `plan_now` would follow no index.
    own, later = (Q(**{name: plan} if plan else {f"{name}__isnull": False}) for name in ("plan", "then"))
    rows = live(primary(Assignment)).filter((own & ~has_ended) | (later & has_ended))
    return rows.annotate(plan_now=Case(When(has_ended, then=F("then")), default=F("plan")))


def winning_assignments(plan: Plan | None = None) -> Any:
    """Returns the assignments in force that apply: a subject's trial, or else its lasting assignment."""
    trials = live(primary(Assignment)).filter(subject=OuterRef("subject"), slot__gt=OuterRef("slot"))
    return assignments_in_force(plan).filter(~Exists(trials))


def assignments_that_need(plans: Iterable[Plan]) -> Any:
    """Returns the assignments that give one of the plans now, or will give it later."""
    pks = [plan.pk for plan in plans]
    return live(primary(Assignment)).filter((Q(plan__in=pks) & ~Q(ends_at__lte=now())) | Q(then__in=pks))


def find_plan(plan: Plan | str | None) -> Plan | None:
    if plan is None:
        return None
    slug = printable(getattr(plan, "slug", plan), 100).strip().lower()
    wanted = Q(pk=plan.pk) if isinstance(plan, Plan) and plan.pk else Q(slug=slug)
    found: Plan | None = primary(Plan).filter(wanted).first()
    if found is None:
        slugs = ", ".join(primary(Plan).values_list("slug", flat=True)) or "none"
        raise ValueError(f"There is no plan {plan!r}. The plans are: {slugs}.")
    return found
