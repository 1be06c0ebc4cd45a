"""Plans, endpoints and the limits that join them."""

from http import HTTPMethod
from typing import Any

from django.core.exceptions import ValidationError
from django.core.validators import ProhibitNullCharactersValidator
from django.db import models, router, transaction
from django.db.models.functions import Coalesce
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ...core.keys import normalise_key
from ...core.rates import parse_rate
from ...core.specs import build_spec
from ...core.statuses import parse_statuses
from ..base import Validated, all_errors, null_if_off, primary
from ..billing import CreditGrant

MAX_PATH_LENGTH = 500


class Mode(models.TextChoices):
    ENFORCE = "enforce", _("Enforce")
    SHADOW = "shadow", _("Shadow: log, but never refuse")
    OFF = "off", _("Off")


class Plan(Validated):
    class DefaultFor(models.TextChoices):
        NOBODY = "nobody", _("Nobody")
        ANONYMOUS = "anonymous", _("Anonymous callers")
        AUTHENTICATED = "authenticated", _("Authenticated callers")

    slug = models.SlugField(_("slug"), unique=True, help_text=_("How code and rules files name this plan."))
    name = models.CharField(
        _("name"),
        max_length=100,
        blank=True,
        validators=[ProhibitNullCharactersValidator()],
        help_text=_("What people call it."),
    )
    default_for = models.CharField(
        _("default for"),
        max_length=20,
        choices=DefaultFor,
        default=DefaultFor.NOBODY,
        help_text=_(
            "Who gets this plan when they have not been given another. The plan that had this role loses it."
        ),
    )
    position = models.PositiveIntegerField(
        _("position"),
        null=True,
        blank=True,
        help_text=_("Plans are listed from the lowest number up. Leave empty to put it last."),
    )

    class Meta:
        verbose_name = _("plan")
        verbose_name_plural = _("plans")
        ordering = ["position", "pk"]

    def __str__(self) -> str:
        return self.name or self.slug

    def save(self, **options: Any) -> None:
        with transaction.atomic(router.db_for_write(Plan)):
            super().save(**options)
            if self.default_for != "nobody":
                self.others().filter(default_for=self.default_for).update(default_for="nobody")

    def save_base(self, *args: Any, **options: Any) -> None:
        if self.position is None:
            self.position = (self.others().aggregate(last=models.Max("position"))["last"] or 0) + 10
        super().save_base(*args, **options)

    def clean(self) -> None:
        self.clean_alone()

    def clean_alone(self) -> None:
        self.slug = self.slug.lower()
        self.name = self.name or self.slug.replace("-", " ").replace("_", " ").capitalize()

    def check_against(self, other: "Plan") -> None:
        if other.default_for == self.default_for != "nobody":
            message = gettext("The plan “%(plan)s” is already that default. Change it first.")
            raise ValidationError({"default_for": message % {"plan": other.slug}})


class Endpoint(Validated):
    slug = models.SlugField(
        _("slug"), unique=True, help_text=_("A decorator's group or a view's throttle_scope can name it too.")
    )
    paths = models.TextField(
        _("paths"),
        blank=True,
        help_text=_("One a line, such as /api/*. A * stands for anything, slashes too."),
    )
    views = models.TextField(
        _("views"), blank=True, help_text=_("URL names, one a line, such as shop:search.")
    )
    methods = models.CharField(
        _("methods"), max_length=100, blank=True, help_text=_("Such as GET, POST. Leave empty for all.")
    )
    cost = models.PositiveIntegerField(
        _("cost"), default=1, help_text=_("What one request takes from limits that count cost.")
    )
    exempt = models.BooleanField(
        _("exempt"), default=False, help_text=_("Lifts every stored limit from these requests.")
    )

    class Meta:
        verbose_name = _("endpoint")
        verbose_name_plural = _("endpoints")
        ordering = ["slug"]

    def __str__(self) -> str:
        return self.slug

    @property
    def path_list(self) -> list[str]:
        return [line.strip() for line in self.paths.splitlines() if line.strip()]

    @property
    def view_list(self) -> list[str]:
        return [line.strip() for line in self.views.replace(",", "\n").splitlines() if line.strip()]

    @property
    def method_list(self) -> list[str]:
        return self.methods.upper().replace(",", " ").split()

    def clean(self) -> None:
        self.clean_alone()

    def clean_alone(self) -> None:
        self.slug = self.slug.lower()
        self.paths, self.views = "\n".join(self.path_list), "\n".join(self.view_list)
        self.methods = ", ".join(self.method_list)
        for path in self.path_list:
            if len(path) > MAX_PATH_LENGTH:  # every worker compiles each path to a regular expression
                message = gettext("“%(text)s…” is over 500 characters, the most that a path may have.")
                raise ValidationError({"paths": message % {"text": path[:60]}})
            looks_like_a_pattern = any(sign in path for sign in (*"^$?<>[]{}()\\|", "/.*", ", ", ",/", " /"))
            if path[0] not in "/*" or looks_like_a_pattern or not path.isprintable():
                message = gettext(
                    "“%(text)s” is not a path. Give one a line, starting with /, with * for the parts that "
                    "vary. Regular expressions and query strings do not work here."
                )
                raise ValidationError({"paths": message % {"text": path[:120]}})
        for view in self.view_list:
            if "/" in view or "*" in view or not view.isprintable():
                message = gettext("“%(text)s” is not a URL name. Paths go under paths.")
                raise ValidationError({"views": message % {"text": view[:120]}})
        for method in self.method_list:
            if method not in HTTPMethod.__members__:
                raise ValidationError(
                    {"methods": gettext("“%(text)s” is not an HTTP method.") % {"text": method}}
                )


# A new field needs a migration, and a place in Rule (copied in rules/limit_rows.py), rules/rules_file.py and
# admin/rules/limits.py. If it changes what is counted, add it to SHARED below, Rule.traffic_fingerprint and
# the list in rules/renaming.py. If it changes what callers may do, see rules/impact/callers.py.
class Limit(Validated):
    class Algorithm(models.TextChoices):
        SLIDING_WINDOW = "sliding_window", _("Sliding window")
        FIXED_WINDOW = "fixed_window", _("Fixed window")
        SLIDING_LOG = "sliding_log", _("Sliding log")
        TOKEN_BUCKET = "token_bucket", _("Token bucket")
        LEAKY_BUCKET = "leaky_bucket", _("Leaky bucket")
        QUOTA = "quota", _("Calendar quota")
        CONCURRENCY = "concurrency", _("Concurrency")

    class Counts(models.TextChoices):
        REQUESTS = "requests", _("Requests")
        COST = "cost", _("The endpoint's cost")
        CHARGES = "charges", _("What the code charges")

    class Mode(models.TextChoices):
        ENFORCE = "enforce", _("Enforce")
        SOFT = "soft", _("Soft: count overage, but never refuse")
        SHADOW = "shadow", _("Shadow: log, but never refuse")
        OFF = "off", _("Off")

    class Status(models.IntegerChoices):
        TOO_MANY_REQUESTS = 429, _("429: the caller has sent too much")
        PAYMENT_REQUIRED = 402, _("402: the quota is spent, and more must be bought")
        UNAVAILABLE = 503, _("503: the site is shedding load")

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
            "Such as 60/m, 10/5m, 10k/day, 10000/month or unlimited. A new amount keeps what has been used; "
            "a new window or algorithm starts every counter afresh."
        ),
    )
    algorithm = models.CharField(
        _("algorithm"),
        max_length=20,
        choices=Algorithm,
        blank=True,
        help_text=_("Leave empty for a sliding window, or a calendar quota if the rate is monthly."),
    )
    burst = models.PositiveIntegerField(
        _("burst"),
        null=True,
        blank=True,
        help_text=_(
            "Token bucket: how many at once (default: the amount). Leaky: how many may wait (default 5)."
        ),
    )
    per = models.CharField(
        _("per"),
        max_length=200,
        default="subject",
        help_text=_(
            "What gets its own counter: subject, user, ip, api_key, global, view, method, header:X, get:X, "
            "post:X or url:X, or several joined with +."
        ),
    )
    counts = models.CharField(
        _("counts"), max_length=20, choices=Counts, default=Counts.REQUESTS, help_text=_("What uses it up.")
    )
    refund_on = models.CharField(
        _("refund on"),
        max_length=100,
        blank=True,
        help_text=_("Statuses that give the charge back, such as 5xx."),
    )
    mode = models.CharField(
        _("mode"),
        max_length=10,
        choices=Mode,
        default=Mode.ENFORCE,
        help_text=_("A shadow limit runs beside the enforced one, to show whom it would refuse."),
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
    # What its counters are named after, if that is not its name. It outlives a new name, so usage does too.
    counter_name = models.CharField(max_length=70, blank=True, editable=False, db_default="", default="")
    shadow_since = models.DateTimeField(null=True, editable=False)  # in its present form
    # Traffic from before this says nothing of the limit as it is. insights/traffic/restarting.py moves it.
    traffic_since = models.BigIntegerField(default=0, db_default=0, editable=False)  # in milliseconds
    # One number for each plan and for shadow or not. It stands in for a conditional unique constraint.
    slot = models.GeneratedField(
        expression=Coalesce("plan", 0, output_field=models.BigIntegerField()) * 2
        + models.Case(models.When(mode="shadow", then=1), default=0),
        output_field=models.BigIntegerField(),
        db_persist=True,
    )
    is_on = null_if_off()

    update_same_name = False  # if set, save() copies the name and the shared fields to the rest of its name

    class Meta:
        verbose_name = _("limit")
        verbose_name_plural = _("limits")
        ordering = ["name", "pk"]
        constraints = [models.UniqueConstraint(fields=["name", "slot", "is_on"], name="ratelimit_one_limit")]

    def __str__(self) -> str:
        return f"{self.name} ({self.plan or gettext('everyone')}): {self.rate}"

    @property
    def role(self) -> str:
        """A soft limit takes the place of an enforced one, so a plan has one or the other."""
        return "enforce" if self.mode == "soft" else self.mode

    @property
    def is_quota(self) -> bool:
        rate = parse_rate(self.rate)
        return rate is not None and (rate.monthly or self.algorithm == "quota")

    def save(self, **options: Any) -> None:
        with transaction.atomic(router.db_for_write(Limit)):  # rules/renaming.py may change other rows
            super().save(**options)

    def clean(self) -> None:
        self.clean_alone()
        same_name = list(self.others().filter(name=self.name).select_related("endpoint", "plan"))
        if (
            self.update_same_name
            and same_name
            and not primary(Limit).filter(pk=self.pk, name=self.name).exists()
        ):
            message = gettext(
                "Other limits are called “%(name)s” already, so these cannot all take that name."
            )
            raise ValidationError({"name": message % {"name": self.name}})
        for other in same_name:
            self.check_against(other)
        if self.pk and not same_name:
            self._check_credits_can_follow()

    def _check_credits_can_follow(self) -> None:
        """A customer has one balance for each name, and two cannot be joined."""
        former_name = primary(Limit).filter(pk=self.pk).exclude(name=self.name).values("name")
        holders = primary(CreditGrant).filter(name__in=former_name).values("subject")
        if primary(CreditGrant).filter(name=self.name, subject__in=holders).exists():
            message = gettext("Some customers have credits under both names, so choose another.")
            raise ValidationError({"name": message})

    def clean_alone(self) -> None:
        self.name, self.rate = self.name.lower(), " ".join(self.rate.split())
        with all_errors() as checking:
            with checking(""):
                if self.rate:  # an empty field has its own error
                    build_spec(parse_rate(self.rate), self.algorithm, self.burst)
            with checking("per"):
                self.per = self.per and normalise_key(self.per)
            with checking("refund_on"):
                parse_statuses(self.refund_on)
        if self.mode == "soft" and self.rate and not self.is_quota:
            message = gettext("Only a quota can be soft. Give a monthly rate, or choose the calendar quota.")
            raise ValidationError({"mode": message})
        if self.mode == "soft" and self.per not in ("", "subject", "user", "api_key"):
            message = gettext(
                "Overage is billed to a customer, so a soft quota is per subject, user or api_key."
            )
            raise ValidationError({"per": message})
        if self.mode == "soft" and self.status == 503:
            raise ValidationError({"mode": gettext("A soft quota refuses nobody, so it cannot shed load.")})
        if self.status == 402 and self.rate and (self.mode == "soft" or not self.is_quota):
            raise ValidationError({"status": gettext("Only a quota that refuses can answer 402.")})
        if self.algorithm == "concurrency" and (self.counts != "requests" or self.refund_on):
            message = gettext("A concurrency limit counts requests, and always gives them back.")
            raise ValidationError({"algorithm": message})

    def check_against(self, other: "Limit") -> None:
        if other.plan == self.plan and other.role == self.role != "off":
            raise ValidationError(
                {"name": gettext("There is already the limit %(limit)s.") % {"limit": other}}
            )
        for name in () if self.update_same_name else self.SHARED:
            if getattr(self, name, None) not in (None, "", getattr(other, name)):
                message = gettext("Limits of one name must agree here, and %(limit)s has “%(value)s”.")
                raise ValidationError({name: message % {"limit": other, "value": getattr(other, name)}})
