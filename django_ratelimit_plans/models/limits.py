"""Limits, each of which joins a plan to an endpoint, and the limit keys that outlive a rename."""

from collections.abc import Container, Mapping
from typing import Any

from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, ProhibitNullCharactersValidator
from django.db import models, router, transaction
from django.db.models.functions import Coalesce
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ..core.keys import KINDS, normalise_key, parse_key_parts
from ..core.rates import MAX_AMOUNT, parse_rate
from ..core.specs import DEFAULT_PERCENTS, build_spec, parse_percents, parse_statuses
from .base import Record, Validated, collected_in, null_if_off, primary
from .billing import CreditGrant
from .describing import describe_key, describe_limit_rate
from .plans import Endpoint, Plan


# A new field needs a migration, and a place in Rule (copied in rules/parsing.py), rules/rules_file.py and
# admin/rules/limits.py. If it changes what is counted, add it to SHARED below, Rule.traffic_fingerprint and
# the list in rules/saving.py. If it changes what callers may do, see rules/impact/callers.py.
class Limit(Validated):
    class Algorithm(models.TextChoices):
        SLIDING_WINDOW = "sliding_window", _("Sliding window: the past minute, hour or day")
        FIXED_WINDOW = "fixed_window", _("Fixed window: starts again when each window ends")
        SLIDING_LOG = "sliding_log", _("Sliding log: exact, for small amounts")
        TOKEN_BUCKET = "token_bucket", _("Token bucket: what is unused can be saved up")
        LEAKY_BUCKET = "leaky_bucket", _("Leaky bucket: requests wait in line")
        QUOTA = "quota", _("Calendar quota: renews on a date")
        CONCURRENCY = "concurrency", _("Concurrency: how many at once")

    class Counts(models.TextChoices):
        REQUESTS = "requests", _("Requests")
        COST = "cost", _("The endpoint's cost")
        CHARGES = "charges", _("What the site reports, such as tokens")

    class Mode(models.TextChoices):
        ENFORCE = "enforce", _("Enforce")
        SOFT = "soft", _("Soft: allow use past the amount, as overage")
        SHADOW = "shadow", _("Watch only: log, but never refuse")
        OFF = "off", _("Off")

    class Status(models.IntegerChoices):
        TOO_MANY_REQUESTS = 429, _("429: the caller has sent too much")
        PAYMENT_REQUIRED = 402, _("402: the quota is spent, and more must be bought")
        UNAVAILABLE = 503, _("503: the site is too busy")

    SHARED = ("endpoint", "per", "counts")  # all limits of one name must agree on these

    name = models.SlugField(
        _("name"),
        help_text=_("Clients see it. A plan's limit replaces the one of the same name for everyone."),
    )
    plan = models.ForeignKey(
        Plan,
        models.CASCADE,
        related_name="limits",
        null=True,
        blank=True,
        verbose_name=_("plan"),
        help_text=_("Leave empty for everyone."),
    )
    endpoint = models.ForeignKey(
        Endpoint,
        models.PROTECT,
        related_name="limits",
        verbose_name=_("endpoint"),
        help_text=_("The requests that it applies to."),
    )
    rate = models.CharField(
        _("rate"),
        max_length=60,
        help_text=_(
            "Such as 60/m (60 a minute), 10/5m, 10k/day, 10000/month, 12000/year or unlimited. A new amount "
            "keeps what customers have used. Another period or algorithm has a count of its own."
        ),
    )
    algorithm = models.CharField(
        _("algorithm"),
        max_length=20,
        choices=Algorithm,
        blank=True,
        help_text=_("Usually empty, which counts the past minute or hour, or the billing month."),
    )
    burst = models.PositiveIntegerField(
        _("most at once"),
        null=True,
        blank=True,
        help_text=_(
            "Usually empty. How many may come at once to a token bucket, or wait in line at a leaky one."
        ),
    )
    per = models.CharField(
        _("counted"),
        max_length=200,
        default="subject",
        help_text=_("Who gets the whole amount. A customer may be an organisation of several users."),
    )
    counts = models.CharField(
        _("counts"), max_length=20, choices=Counts, default=Counts.REQUESTS, help_text=_("What uses it up.")
    )
    refund_on = models.CharField(
        _("not counted on"),
        max_length=100,
        blank=True,
        help_text=_(
            "Requests whose answer has one of these statuses do not count. "
            "For the site's own failures, write 5xx."
        ),
    )
    mode = models.CharField(
        _("mode"),
        max_length=10,
        choices=Mode,
        default=Mode.ENFORCE,
        help_text=_(
            "A limit that is watching only runs beside the enforced one, to show whom it would refuse."
        ),
    )
    message = models.CharField(
        _("message"),
        max_length=300,
        blank=True,
        default="",
        db_default="",
        validators=[ProhibitNullCharactersValidator()],
        help_text=_(
            "Plain text for a refused client, such as where to upgrade. Leave empty for the usual one."
        ),
    )
    status = models.PositiveSmallIntegerField(
        _("status"),
        choices=Status,
        default=Status.TOO_MANY_REQUESTS.value,
        db_default=Status.TOO_MANY_REQUESTS.value,
        help_text=_("What a refused request gets. A 503 counts against no customer, and towards no ban."),
    )
    per_seat = models.BooleanField(
        _("per seat"),
        default=False,
        db_default=False,
        help_text=_("The amount is multiplied by the number of seats in the customer's subscription."),
    )
    max_overage = models.PositiveBigIntegerField(
        _("cap on overage"),
        null=True,
        blank=True,
        validators=[MaxValueValidator(MAX_AMOUNT)],
        help_text=_("For a soft quota: a customer is refused after this much overage in one period."),
    )
    alert_at = models.CharField(
        _("alert at"),
        max_length=100,
        blank=True,
        default=DEFAULT_PERCENTS,
        db_default=DEFAULT_PERCENTS,
        help_text=_("For a quota: the percentages used at which your site can warn the customer."),
    )
    # The limit key, if it differs from the name. Counters and billing use the key, so they outlive a rename.
    counter_name = models.CharField(max_length=70, blank=True, editable=False, db_default="", default="")
    shadow_since = models.DateTimeField(null=True, editable=False)  # where its shadow report starts
    # The names that it has had, the latest first, with spaces between. Code may go on using them.
    former_names = models.CharField(max_length=1000, blank=True, editable=False, db_default="", default="")
    # One number for each plan and for shadow or not. It stands in for a conditional unique constraint.
    slot = models.GeneratedField(
        expression=Coalesce("plan", 0, output_field=models.BigIntegerField()) * 2
        + models.Case(models.When(mode="shadow", then=1), default=0),
        output_field=models.BigIntegerField(),
        db_persist=True,
    )
    is_on = null_if_off()

    update_same_name = (
        False  # if set, save() copies SHARED to the other limits of this name, as it does a name
    )
    is_named_already = False  # if set, save() keeps `counter_name` as it is, and moves no overrides

    class Meta:
        verbose_name = _("limit")
        verbose_name_plural = _("limits")
        ordering = ["name", "pk"]
        constraints = [models.UniqueConstraint(fields=["name", "slot", "is_on"], name="ratelimit_one_limit")]

    def __str__(self) -> str:
        is_slots = self.algorithm == "concurrency"  # then "4/m" would be misread
        rate = describe_limit_rate(self.rate, self.algorithm) if is_slots else self.rate
        return f"{self.name} ({self.plan or gettext('everyone')}): {rate}"

    @property
    def key(self) -> str:
        return self.counter_name or self.name

    @property
    def role(self) -> str:
        """The mode, with soft counted as enforce.

        A plan has a soft or an enforced limit of a name, never both.
        """
        return "enforce" if self.mode == "soft" else self.mode

    @property
    def is_quota(self) -> bool:
        rate = parse_rate(self.rate)
        return rate is not None and (rate.is_calendar or self.algorithm == "quota")

    def save(self, **options: Any) -> None:
        if "name" in (fields := [*(options.get("update_fields") or ())]):  # a rename sets these too
            options["update_fields"] = [*fields, "counter_name", "former_names"]
        with transaction.atomic(router.db_for_write(Limit)):  # rules/saving.py may change other rows
            super().save(**options)

    def clean(self) -> None:
        self.clean_alone()
        same_name = list(self.others().filter(name=self.name).select_related("endpoint", "plan"))
        stored = primary(Limit).filter(pk=self.pk).first()
        if stored and stored.name != self.name:
            # Only a limit that is alone under its name, and changes no other, can join those of another name.
            if same_name and (self.update_same_name or self.others().filter(name=stored.name).exists()):
                message = gettext("Other limits are called “%(name)s” already, so choose another name.")
                raise ValidationError({"name": message % {"name": self.name}})
            if not same_name:
                check_credits_can_follow(stored.key, self.name)
            same_name += self.others().filter(name=stored.name)  # they take the new name too
        for other in same_name:
            self.check_against(other)

    def clean_alone(self) -> None:
        self.name, self.rate = self.name.lower(), " ".join(self.rate.split())
        errors: dict[str, list[ValidationError]] = {}
        with collected_in(errors):
            if self.rate:  # an empty field has its own error
                build_spec(parse_rate(self.rate), self.algorithm, self.burst)
        with collected_in(errors, "per"):
            self.per = self.per and normalise_key(self.per)
        with collected_in(errors, "refund_on"):
            parse_statuses(self.refund_on)
        with collected_in(errors, "alert_at"):
            self.alert_at = ", ".join(map(str, parse_percents(self.alert_at)))
        if errors:
            raise ValidationError(errors)
        if self.rate:
            self._check_billing_fields()
        if self.algorithm == "concurrency" and (self.counts != "requests" or self.refund_on):
            raise ValidationError(
                {"algorithm": gettext("A concurrency limit counts requests, and always gives them back.")}
            )

    def _check_billing_fields(self) -> None:
        if self.mode == "soft" and not self.is_quota:
            message = gettext("Only a quota can be soft. Give a monthly rate, or choose the calendar quota.")
            raise ValidationError({"mode": message})
        if self.mode == "soft" and self.per not in ("", "subject", "user", "api_key"):
            message = gettext(
                "Overage is billed to a customer, so a soft quota counts each customer, user or API key."
            )
            raise ValidationError({"per": message})
        if self.mode == "soft" and self.status == 503:
            raise ValidationError(
                {
                    "mode": gettext(
                        "A soft quota is one customer's, so it cannot say that the site is too busy."
                    )
                }
            )
        never_refuses = self.mode == "soft" and self.max_overage is None
        if self.status == 402 and (never_refuses or not self.is_quota):
            raise ValidationError({"status": gettext("Only a quota that refuses can answer 402.")})
        may_be_soft = self.mode in ("soft", "off")
        if self.max_overage is not None and not may_be_soft:
            raise ValidationError({"max_overage": gettext("Only a soft quota has overage to cap.")})
        if self.alert_at not in ("", DEFAULT_PERCENTS) and not (self.is_quota or self.algorithm == "quota"):
            raise ValidationError({"alert_at": gettext("Only a quota sends alerts.")})
        if max(parse_percents(self.alert_at), default=0) > 100 and not may_be_soft:
            raise ValidationError({"alert_at": gettext("Only a soft quota can be used past 100 percent.")})
        kinds = [KINDS[part.kind] for part in parse_key_parts(self.per or "subject")]
        if self.per_seat and not any(kind.needs_identity for kind in kinds):
            message = gettext(
                "Seats are a customer's, so a limit per seat counts each customer, user or API key."
            )
            raise ValidationError({"per_seat": message})

    def check_against(self, other: "Limit") -> None:
        if other.plan == self.plan and other.role == self.role != "off":
            raise ValidationError(
                {"name": gettext("There is already the limit %(limit)s.") % {"limit": other}}
            )
        for name in () if self.update_same_name else self.SHARED:
            if getattr(self, name, None) not in (None, "", getattr(other, name)):
                message = gettext("Limits of one name must agree here, and %(limit)s has “%(value)s”.")
                value = describe_key(other.per) if name == "per" else getattr(other, name)
                raise ValidationError({name: message % {"limit": other, "value": value}})


class RenamedLimit(Record):
    """The name of a limit whose key differs from it.

    The row outlives the limit, as the limit's history does.
    """

    key = models.CharField(max_length=100, primary_key=True)
    name = models.CharField(max_length=100)


def spare_key(name: str, taken: Container[str]) -> str:
    """Returns the key for a name that has no RenamedLimit row.

    The key is the name itself, unless a renamed limit still has that key. Then " +" is added until it is
    free.
    """
    return spare_key(f"{name} +", taken) if name in taken else name


def keys_and_names() -> Any:
    """Returns the rows of RenamedLimit as pairs, with any that a fixture of the limits alone has left out."""
    rows = primary(RenamedLimit)
    renamed = primary(Limit).exclude(counter_name="").exclude(counter_name__in=rows.values("key")).order_by()
    return rows.values_list("key", "name").union(renamed.values_list("counter_name", "name"), all=True)


def keys_by_name(names_by_key: Mapping[str, str]) -> dict[str, str]:
    """Inverts the rows of RenamedLimit. A name that is not in the result is its own key."""
    spare = {name: spare_key(name, names_by_key) for name in names_by_key}
    return spare | {name: key for key, name in names_by_key.items()}


def unused_keys(name: str) -> list[str]:
    """Returns the keys that go by this name and that no limit has, with a deleted limit's key first."""
    names = dict(keys_and_names())
    in_use = {key or each for key, each in primary(Limit).values_list("counter_name", "name")}
    names[spare_key(name, names)] = name
    return [key for key, each in names.items() if each == name and key not in in_use]


def check_credits_can_follow(key: str, new_name: str) -> None:
    """Refuses a rename if a customer has credits under both names, since two balances cannot be joined."""
    holders = primary(CreditGrant).filter(limit_key=key).values("subject")
    if (
        primary(CreditGrant)
        .filter(limit_key__in={*unused_keys(new_name)} - {key}, subject__in=holders)
        .exists()
    ):
        message = gettext("Some customers have credits under both names, so choose another.")
        raise ValidationError({"name": message})
