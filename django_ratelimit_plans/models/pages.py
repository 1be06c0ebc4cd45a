"""Proxy models that give admin pages a place in the index, permissions and history.

The pages never read their rows, so the choice of Tally as the base means nothing.
"""

from django.utils.translation import gettext_lazy as _

from .insights import Tally


class PageMeta:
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
