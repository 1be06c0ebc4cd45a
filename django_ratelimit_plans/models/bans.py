"""Rules that ban a client who keeps getting errors, and the bans that they have started."""

from django.core.exceptions import ValidationError
from django.db import models
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ..core.rates import parse_duration
from ..core.specs import parse_statuses
from ..core.subjects import MAX_ID_LENGTH
from .base import Mode, Table, Validated, as_field_error, check_fixed_rate, null_if_off, shadow_slot
from .plans import Endpoint

MAX_RESPONSES = 10_000  # a ban's counter keeps each response, so that it is exact


class BanRule(Validated):
    class Per(models.TextChoices):
        IP = "ip", _("Address")
        SUBJECT = "subject", _("Customer")

    name = models.SlugField(_("name"), help_text=_("Such as bad-tokens."))
    endpoint = models.ForeignKey(
        Endpoint,
        models.PROTECT,
        related_name="ban_rules",
        null=True,
        blank=True,
        verbose_name=_("endpoint"),
        help_text=_(
            "Where errors count. Leave empty for the whole site. A ban always covers the whole site."
        ),
    )
    on = models.CharField(
        _("errors that count"),
        max_length=100,
        help_text=_(
            "Their numbers, with commas between: 401 (not signed in), 403 (not permitted) or "
            "404 (no such page)."
        ),
    )
    rate = models.CharField(
        _("errors before a ban"),
        max_length=60,
        help_text=_("With 20/m, the twentieth in a minute starts the ban."),
    )
    per = models.CharField(
        _("count by"),
        max_length=10,
        choices=Per,
        default=Per.IP,
        help_text=_("Who is counted and banned. A whole office may share one address."),
    )
    duration = models.CharField(
        _("duration"),
        max_length=30,
        default="10m",
        help_text=_("How long a ban lasts, such as 10m for ten minutes, or 1d for a day."),
    )
    max_duration = models.CharField(
        _("longest duration"),
        max_length=30,
        blank=True,
        default="",
        help_text=_(
            "A ban within a day of the end of the last one lasts twice as long, up to this. "
            "Leave empty for bans of equal length."
        ),
    )
    mode = models.CharField(
        _("mode"),
        max_length=10,
        choices=Mode,
        default=Mode.ENFORCE,
        help_text=_(
            "A rule that is watching only bans nobody, and shows whom it would have banned. "
            "Bans hold only while their rule is enforced."
        ),
    )
    slot = shadow_slot()
    is_on = null_if_off()

    class Meta:
        verbose_name = _("ban rule")
        verbose_name_plural = _("ban rules")
        ordering = ["name", "pk"]
        constraints = [
            models.UniqueConstraint(fields=["name", "slot", "is_on"], name="ratelimit_one_ban_rule")
        ]

    def __str__(self) -> str:
        return self.name

    def clean(self) -> None:
        self.clean_alone()
        if self.mode != "off" and self.others().filter(name=self.name, mode=self.mode).exists():
            raise ValidationError({"name": gettext("There is already the rule %(rule)s.") % {"rule": self}})

    def clean_alone(self) -> None:
        self.name = self.name.lower()
        with as_field_error("on"):
            statuses = parse_statuses(self.on)
        if self.on and not statuses:
            raise ValidationError({"on": gettext("Give the number of at least one error, such as 401.")})
        with as_field_error("duration"):
            first = parse_duration(self.duration)
        with as_field_error("max_duration"):
            longest = parse_duration(self.max_duration or self.duration)
        if longest < first:
            raise ValidationError({"max_duration": gettext("It cannot be shorter than the duration.")})
        check_fixed_rate(
            self.rate,
            MAX_RESPONSES,
            _("Give from 1 to 10,000 errors in a fixed time, such as 20/m. Or turn the mode off."),
        )


class Ban(Table):
    # Deleting a rule ends its bans without touching their rows, of which there may be many.
    rule = models.ForeignKey(
        BanRule, models.DO_NOTHING, related_name="+", db_constraint=False, db_index=False
    )
    subject = models.CharField(max_length=MAX_ID_LENGTH, db_index=True)
    label = models.CharField(max_length=190, blank=True)
    expires_at = models.DateTimeField(db_index=True)
    lifted_at = models.DateTimeField(null=True, db_index=True)  # the row stays, to tell the other workers
    # How long the ban was for, in milliseconds. It is None if this ban must not make the next one longer.
    duration = models.BigIntegerField(null=True)

    class Meta:
        verbose_name = _("ban")
        verbose_name_plural = _("bans")
        default_permissions = ("view",)

    def __str__(self) -> str:
        return self.label or self.subject
