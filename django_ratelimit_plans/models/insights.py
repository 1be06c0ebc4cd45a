"""The violation log, the overview's running totals, each limit's traffic, and what is known of customers."""

from django.db import models
from django.utils.translation import gettext_lazy as _

from ..core.subjects import MAX_ID_LENGTH
from .base import Record, Table


class Violation(Table):
    """One limit refusing one key during one minute. The request's details are those of the first refusal."""

    class State(models.TextChoices):
        NEW = "new", _("New")
        REVIEWED = "reviewed", _("Reviewed")
        IGNORED = "ignored", _("Ignored")

    OVERFLOW = "(overflow)"  # the limit name of the row for refusals that a flood left no room for

    limit_name = models.CharField(_("limit"), max_length=100)
    endpoint = models.CharField(_("endpoint"), max_length=100, blank=True)
    key_hash = models.CharField(_("key hash"), max_length=32)
    subject = models.CharField(_("customer id"), max_length=MAX_ID_LENGTH, blank=True)
    label = models.CharField(_("name"), max_length=190, blank=True)
    # The user or the key, where the subject is an organisation.
    member = models.CharField(_("member"), max_length=MAX_ID_LENGTH, blank=True, default="", db_default="")
    member_label = models.CharField(max_length=190, blank=True, default="", db_default="")
    # For a shadow rule: its row and its version, so that a report leaves out refusals from before an edit.
    shadow_id = models.CharField(max_length=40, blank=True, default="", db_default="", editable=False)
    plan = models.CharField(_("plan"), max_length=50, blank=True)
    # The plan that the resolver gave, whether or not it applied.
    resolver_plan = models.CharField(max_length=50, blank=True, editable=False)
    address = models.CharField(_("address"), max_length=45, blank=True)
    method = models.CharField(_("method"), max_length=10, blank=True)
    route = models.CharField(_("page"), max_length=200, blank=True)
    minute = models.DateTimeField(_("minute"))
    first_seen = models.DateTimeField(_("first refused"))
    last_seen = models.DateTimeField(_("last refused"))
    count = models.PositiveBigIntegerField(_("refusals"), default=1)
    # Of the latest refusal: what it asked for, what was left, and the seconds that it was told to wait.
    cost = models.BigIntegerField(_("asked for"), null=True)
    remaining = models.BigIntegerField(_("left"), null=True)
    retry_after = models.BigIntegerField(null=True)
    is_reservation = models.BooleanField(null=True)  # the code chose that cost, with reserve()
    shadow = models.BooleanField(_("watching only"), default=False)
    state = models.CharField(_("state"), max_length=10, choices=State, default=State.NEW)
    # A name, not a foreign key: a router may keep this app in another database than the users.
    reviewer = models.CharField(_("reviewer"), max_length=150, blank=True)
    note = models.TextField(_("note"), blank=True, help_text=_("What you found, for your colleagues."))
    has_note = models.GeneratedField(  # so that a search reads only the rows that have one
        expression=models.Case(models.When(note="", then=0), default=1),
        output_field=models.SmallIntegerField(),
        db_persist=True,
    )

    class Meta:
        verbose_name = _("violation")
        verbose_name_plural = _("violations")
        default_permissions = ("view", "change")
        permissions = [("export_violation", "Can export violations")]
        unique_together = [("minute", "key_hash")]
        # Every search and filter of the admin reads the newest rows of one of these.
        indexes = [
            models.Index(fields=[name, "id"], name=f"ratelimit_v_{name}")
            for name in (
                "subject",
                "label",
                "address",
                "limit_name",
                "state",
                "shadow",
                "member",
                "shadow_id",
                "has_note",
            )
        ]

    def __str__(self) -> str:
        return f"{self.limit_name}: {self.subject}"  # the admin's history keeps this, so it has no name


class Tally(Record):
    """Refusals of one limit, endpoint or subject in one minute, hour, day or month."""

    # The kind is "limit", "endpoint" or "subject", and `value` says which one. The kind "admitted" counts the
    # requests that passed instead.
    kind = models.CharField(max_length=10)
    span = models.CharField(max_length=10)  # minute, hour or day; for a subject, also month
    start = models.DateTimeField()
    value = models.CharField(max_length=MAX_ID_LENGTH)
    shadow = models.BooleanField()
    label = models.CharField(max_length=190, blank=True)
    count = models.PositiveBigIntegerField(default=0)

    class Meta(Record.Meta):
        unique_together = [("kind", "span", "value", "start", "shadow")]
        indexes = [models.Index(fields=["kind", "span", "start", "-count"], name="ratelimit_t_top")]

    def __str__(self) -> str:
        return f"{self.value}: {self.count}"


class LimitTraffic(Record):
    """How near requests came to one limit, on one plan and day. insights/traffic/recording.py fills it."""

    limit_id = models.BigIntegerField()  # no foreign key, as workers may still write after a delete
    plan = models.CharField(max_length=50, blank=True)  # the plan's pk, which outlives a new slug
    form = models.CharField(max_length=12)
    amount = models.BigIntegerField()
    day = models.DateField(db_index=True)
    # The quarter of an hour in which the row's first request came, in milliseconds.
    began_at = models.BigIntegerField(null=True)
    # The next two are lists of pairs, since JSON has no numbers as keys.
    positions = models.JSONField(default=list)  # a histogram of requests, by their position in their window
    nearest = models.JSONField(default=list)  # a few subjects, each with the most that it came to

    class Meta(Record.Meta):
        unique_together = [("limit_id", "day", "plan", "form", "amount")]


class KnownSubject(Record):
    """A user, an organisation or a key, as its latest request showed it. Addresses are not kept."""

    subject = models.CharField(max_length=MAX_ID_LENGTH, unique=True)
    label = models.CharField(max_length=190, blank=True, db_index=True)
    resolver_plan = models.CharField(max_length=50, blank=True)  # whether or not an assignment beat it
    counted_as = models.CharField(max_length=MAX_ID_LENGTH, blank=True)  # whose allowance a member spends
    # The time of the subject's latest request, which is updated once a day. It is 0 for a subject that has an
    # assignment, but has sent nothing.
    seen_at = models.BigIntegerField(default=0)
    own_at = models.BigIntegerField(default=0)  # likewise, of a request that spent its own allowance

    class Meta(Record.Meta):
        indexes = [
            models.Index(fields=["counted_as", name], name=f"ratelimit_k_{name}")
            for name in ("seen_at", "label")
        ]


class ForgottenSubject(Record):
    """When forget() was last called for a subject. See db/retention.py."""

    subject = models.CharField(max_length=MAX_ID_LENGTH, unique=True)
    at = models.BigIntegerField()


class PageMeta:
    """The Meta of the proxy models that give admin pages a place in the index, permissions and history.

    The pages never read their models' rows, so the choice of Tally as the base means nothing.
    """

    proxy = True
    default_permissions = ("view",)


class Overview(Tally):
    class Meta(PageMeta):
        verbose_name = verbose_name_plural = _("overview")


class Customer(Tally):
    class Meta(PageMeta):
        verbose_name = _("customer")
        verbose_name_plural = _("customers")
        permissions = [
            ("reset_counter", "Can reset a customer's counter"),
            ("grant_credits", "Can grant credits"),
            ("waive_overage", "Can waive overage"),
            ("export_usage", "Can export usage"),
        ]


class Explain(Tally):
    class Meta(PageMeta):
        verbose_name = verbose_name_plural = _("explain a request")


class Lockout(Tally):
    class Meta(PageMeta):
        verbose_name = _("lockout")
        verbose_name_plural = _("lockouts")
        permissions = [("unlock_login", "Can unlock a login")]
