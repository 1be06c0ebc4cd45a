"""The admin. It registers itself on the default site; call register() for a site of your own."""

from typing import Any

from django.contrib import admin

from .. import models
from .bans import BanAdmin, BanRuleAdmin
from .base import APP, starting_pages
from .insights.customers import CustomerAdmin
from .insights.explain import ExplainAdmin
from .insights.overview import OverviewAdmin
from .insights.violations import ViolationAdmin
from .login import LockoutAdmin, LoginRuleAdmin
from .rules.customer_rules import AccessRuleAdmin, AssignmentAdmin, OverrideAdmin
from .rules.limits import EndpointAdmin, LimitAdmin
from .rules.plans import PlanAdmin
from .rules.revisions import RevisionAdmin

PAGES = {
    models.Overview: OverviewAdmin,
    models.Customer: CustomerAdmin,
    models.Violation: ViolationAdmin,
    models.Explain: ExplainAdmin,
    models.Lockout: LockoutAdmin,
    models.Ban: BanAdmin,
    models.Plan: PlanAdmin,
    models.Endpoint: EndpointAdmin,
    models.Limit: LimitAdmin,
    models.LoginRule: LoginRuleAdmin,
    models.BanRule: BanRuleAdmin,
    models.Revision: RevisionAdmin,
    models.Assignment: AssignmentAdmin,
    models.Override: OverrideAdmin,
    models.AccessRule: AccessRuleAdmin,
}


def register(site: admin.AdminSite) -> None:
    """Adds all our pages to an admin site."""
    for model, page in PAGES.items():
        site.register(model, page)
    get_app_list = site.get_app_list

    def get_app_list_in_order(*args: Any, **kwargs: Any) -> Any:
        """Shortens and orders our part of the index. Django lists every page, and has no setting for that."""
        apps = get_app_list(*args, **kwargs)
        for app in apps:
            if app["app_label"] == APP:
                app["models"] = starting_pages(app["models"])
        return apps

    site.get_app_list = get_app_list_in_order  # type: ignore[method-assign]


register(admin.site)
