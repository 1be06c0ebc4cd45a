"""Rules against password guessing, and each account's latest failed login."""

from django.core.exceptions import ValidationError
from django.db import models
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ..core.rates import parse_duration
from ..core.subjects import MAX_ID_LENGTH
from .base import Mode, Record, Validated, as_field_error, check_fixed_rate, null_if_off, shadow_slot
from .describing import describe_rate

MAX_FAILURES = 1000  # a login counter keeps each failure, so that a success can forgive its own


class LoginRule(Validated):
    class Per(models.TextChoices):
        PAIR = "username+ip", _("Username and address")
        IP = "ip", _("Address")
        USERNAME = "username", _("Username")

    class Action(models.TextChoices):
        LOCK = "lock", _("Lock")
        CHALLENGE = "challenge", _("Ask for a CAPTCHA")

    per = models.CharField(
        _("count by"), max_length=20, choices=Per, help_text=_("Whose failures count together.")
    )
    rate = models.CharField(
        _("failed logins"),
        max_length=60,
        help_text=_("How many are allowed, such as 5/m for 5 a minute, or 50/h for 50 an hour."),
    )
    action = models.CharField(
        _("action"),
        max_length=20,
        choices=Action,
        default=Action.LOCK,
        help_text=_("What happens after that many."),
    )
    lockout = models.CharField(
        _("first lock"),
        max_length=30,
        default="1m",
        help_text=_("Such as 1m for a minute, or 2h for two hours. Each lock that follows is twice as long."),
    )
    max_lockout = models.CharField(
        _("longest lock"), max_length=30, default="1h", help_text=_("Where the doubling stops.")
    )
    mode = models.CharField(
        _("mode"),
        max_length=10,
        choices=Mode,
        default=Mode.ENFORCE,
        help_text=_("A rule that is watching only stops nobody, and shows whom it would have stopped."),
    )
    slot = shadow_slot()
    is_on = null_if_off()

    class Meta:
        verbose_name = _("login rule")
        verbose_name_plural = _("login rules")
        ordering = ["pk"]
        constraints = [
            models.UniqueConstraint(
                fields=["per", "action", "slot", "is_on"], name="ratelimit_one_login_rule"
            )
        ]

    def __str__(self) -> str:
        titles = {
            "lock": gettext("Lock after %(rate)s, per %(per)s"),
            "challenge": gettext("Ask for a CAPTCHA after %(rate)s, per %(per)s"),
        }
        values = {"rate": describe_rate(self.rate), "per": self.get_per_display().lower()}
        return titles.get(self.action, "%(rate)s") % values

    def clean(self) -> None:
        self.clean_alone()
        if self.mode != "off" and (
            other := self.others().filter(per=self.per, action=self.action, mode=self.mode).first()
        ):
            raise ValidationError({"per": gettext("There is already the rule %(rule)s.") % {"rule": other}})

    def clean_alone(self) -> None:
        check_fixed_rate(
            self.rate,
            MAX_FAILURES,
            _("Allow from 1 to 1,000 failures in a fixed time, such as 5/m. Or turn the mode off."),
        )
        with as_field_error("lockout"):
            first = parse_duration(self.lockout)
        with as_field_error("max_lockout"):
            longest = parse_duration(self.max_lockout)
        if longest < first:
            raise ValidationError({"max_lockout": gettext("It cannot be shorter than the first lock.")})


class FailedLogin(Record):
    """The latest login to an account that was not accepted, for support."""

    subject = models.CharField(max_length=MAX_ID_LENGTH, unique=True)
    at = models.BigIntegerField()  # in milliseconds
    address = models.CharField(max_length=45, blank=True)
    # The account's email address was typed, on a site that takes only the username.
    by_email = models.BooleanField(default=False, db_default=False)
