"""Endpoints: the sets of requests that limits apply to."""

from http import HTTPMethod

from django.core.exceptions import ValidationError
from django.db import models
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ..base import Validated

MAX_PATH_LENGTH = 500


class Endpoint(Validated):
    slug = models.SlugField(
        _("slug"),
        unique=True,
        help_text=_("A short name. The site's code may use it, so ask before changing it."),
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
        _("exempt"), default=False, help_text=_("No limit that is set here applies to these requests.")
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
