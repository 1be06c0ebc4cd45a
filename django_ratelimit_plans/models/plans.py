"""Plans, and endpoints, which are the sets of requests that limits apply to."""

from http import HTTPMethod
from typing import Any, ClassVar

from django.core.exceptions import ValidationError
from django.core.validators import ProhibitNullCharactersValidator
from django.db import models, router, transaction
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from .base import ChoiceRows, Validated

MAX_PATH_LENGTH = 500


class Endpoint(Validated):
    slug = models.SlugField(
        _("short name"),
        unique=True,
        help_text=_("The site's code may use it, so ask before changing it."),
    )
    paths = models.TextField(
        _("paths"),
        blank=True,
        help_text=_("One a line, such as /api/*. A * stands for anything, slashes too."),
    )
    views = models.TextField(
        _("views"), blank=True, help_text=_("For developers: URL names, one a line, such as shop:search.")
    )
    methods = models.CharField(
        _("methods"), max_length=100, blank=True, help_text=_("Such as GET, POST. Leave empty for all.")
    )
    cost = models.PositiveIntegerField(
        _("cost"), default=1, help_text=_("What one request takes from limits that count cost.")
    )
    exempt = models.BooleanField(
        _("exempt"), default=False, help_text=_("No limit that is set here applies to these requests.")
    )

    objects: ClassVar[Any] = ChoiceRows.as_manager()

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

    clean = clean_alone  # no check needs another row


class Plan(Validated):
    class DefaultFor(models.TextChoices):
        NOBODY = "nobody", _("Nobody")
        ANONYMOUS = "anonymous", _("Anonymous callers")
        AUTHENTICATED = "authenticated", _("Signed-in customers")

    slug = models.SlugField(
        _("short name"),
        unique=True,
        help_text=_("The site's code may use it, so ask before changing it."),
    )
    name = models.CharField(
        _("name"),
        max_length=100,
        blank=True,
        validators=[ProhibitNullCharactersValidator()],
        help_text=_("What people call it."),
    )
    description = models.CharField(
        _("description"),
        max_length=500,
        blank=True,
        default="",
        db_default="",
        validators=[ProhibitNullCharactersValidator()],
        help_text=_("Plain text for your pricing page."),
    )
    listed = models.BooleanField(
        _("listed"),
        default=True,
        db_default=True,
        help_text=_("Shows it on your pricing page. Customers keep a plan that is no longer listed."),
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
        help_text=_(
            "From the cheapest plan up. Buying one ends a trial of a lower one. Leave empty to put it last."
        ),
    )

    objects: ClassVar[Any] = ChoiceRows.as_manager()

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

    def clean_alone(self) -> None:
        self.slug = self.slug.lower()
        self.name = self.name or self.slug.replace("-", " ").replace("_", " ").capitalize()

    clean = clean_alone  # no check needs another row, as save() takes a default from the plan that had it

    def check_against(self, other: "Plan") -> None:
        if other.default_for == self.default_for != "nobody":
            message = gettext("The plan “%(plan)s” is already that default. Change it first.")
            raise ValidationError({"default_for": message % {"plan": other.slug}})
