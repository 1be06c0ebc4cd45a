"""The admin. It registers itself on the default site; call register() for a site of your own."""

from django.contrib import admin

from .. import models
from .bans import BanAdmin, BanRuleAdmin
from .customers import CustomerAdmin
from .explain import ExplainAdmin
from .grants import AccessRuleAdmin, AssignmentAdmin, OverrideAdmin
from .limits import EndpointAdmin, LimitAdmin, LoginRuleAdmin
from .lockouts import LockoutAdmin
from .overview import OverviewAdmin
from .plans import PlanAdmin
from .violations import ViolationAdmin


def register(site: admin.AdminSite) -> None:
    site.register(models.Overview, OverviewAdmin)
    site.register(models.Customer, CustomerAdmin)
    site.register(models.Explain, ExplainAdmin)
    site.register(models.Lockout, LockoutAdmin)
    site.register(models.Ban, BanAdmin)
    site.register(models.Plan, PlanAdmin)
    site.register(models.Endpoint, EndpointAdmin)
    site.register(models.Limit, LimitAdmin)
    site.register(models.LoginRule, LoginRuleAdmin)
    site.register(models.BanRule, BanRuleAdmin)
    site.register(models.Assignment, AssignmentAdmin)
    site.register(models.Override, OverrideAdmin)
    site.register(models.AccessRule, AccessRuleAdmin)
    site.register(models.Violation, ViolationAdmin)


register(admin.site)
