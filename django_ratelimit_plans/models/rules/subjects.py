"""Rules about one subject or network: overrides, and allow and block rules."""

from datetime import UTC, datetime
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ...conf import conf
from ...core import clock
from ...core.addresses import parse_network, resembles_address
from ...core.rates import parse_rate
from ...core.subjects import MAX_ID_LENGTH, parse_subject
from ..base import Validated, as_field_error, generated_integer

_SUBJECT_HELP = _("An id such as user:42, org:7 or ip:203.0.113.7.")


def now() -> datetime:
    """By the limiter's clock, in the form that `expires_at` has."""
    moment = datetime.fromtimestamp(clock.now() / 1000, UTC)
    return moment if settings.USE_TZ else timezone.make_naive(moment, timezone.get_default_timezone())


def live(rows: Any) -> Any:
    """Those of the rows that have not expired."""
    return rows.exclude(expires_at__lte=now())


def is_out_of_range(value: object) -> bool:
    """Whether it is a time that a rule may not have."""
    if not isinstance(value, datetime):
        return False
    # Without USE_TZ, a migration stores the latest time as if it were local.
    zones = [value.tzinfo] if value.tzinfo else [UTC, timezone.get_default_timezone()]
    return not any(clock.EARLIEST <= value.replace(tzinfo=zone) <= clock.LATEST for zone in zones)


def expiry_slot() -> Any:
    """0 for a row that lasts and 1 for one that expires. A subject may hold one of each."""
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
            if field.editable and is_out_of_range(getattr(self, field.attname, None)):
                message = gettext("Give a time from 1970-01-01 to 9000-01-01 (UTC), or leave it empty.")
                raise ValidationError({field.name: message})


class Override(SubjectRule):
    name = models.SlugField(
        _("limit name"), help_text=_("The limit that it replaces, for this customer alone.")
    )
    rate = models.CharField(
        _("rate"),
        max_length=60,
        help_text=_("Keep the limit's period, such as a month, or they start from 0."),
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
        verbose_name = _("override")
        verbose_name_plural = _("overrides")
        constraints = [
            models.UniqueConstraint(fields=["subject", "name", "slot"], name="ratelimit_one_override")
        ]

    def __str__(self) -> str:
        return f"{self.subject}: {self.name} {self.rate}"

    def save_base(self, *args: Any, **options: Any) -> None:
        if self.expires_at:  # it takes the place of one that has ended
            self.others().filter(subject=self.subject, name=self.name, expires_at__lte=now()).delete()
        super().save_base(*args, **options)

    def clean(self) -> None:
        super().clean()
        self.name = self.name.lower()
        if self.rate:
            with as_field_error("rate"):
                parse_rate(self.rate)
        if (
            live(self.others())
            .filter(subject=self.subject, name=self.name, expires_at__isnull=self.expires_at is None)
            .exists()
        ):
            message = gettext(
                "A customer has one lasting override of a limit and one that expires. Edit the existing one."
            )
            raise ValidationError({"name": message})


class AccessRule(SubjectRule):
    class Action(models.TextChoices):
        ALLOW = "allow", _("Allow: no limit that is set here applies")
        BLOCK = "block", _("Block: refuse everything")

    action = models.CharField(
        _("action"), max_length=10, choices=Action, help_text=_("A block beats an allow.")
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
