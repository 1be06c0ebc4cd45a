"""Where each feature plugs into the limiter, the writer and the other features. It runs as Django starts.

A lower folder never imports a higher one. It has a hook instead, and this module fills the hooks in.
"""

from functools import cache

from django.core.signals import setting_changed
from django.db.models.signals import pre_save

from . import backends, checks, isolation, stores
from .bans import banning
from .bans.gate import active_bans, gate_for
from .billing import corrections, joining
from .conf import conf
from .db import lifecycle
from .db.writer import writer
from .insights import violations
from .insights.alerts import first_refusals
from .insights.customers import known
from .insights.observer import observe
from .insights.statistics import statistics
from .insights.traffic.estimates import has_traffic, lowered_amounts
from .insights.violations import shed_log, violation_log
from .limiter import hooks
from .login import passwords
from .login.attempt import unfinished
from .login.reporting import failed_logins
from .models import BanRule
from .quotas.after_write import after_write
from .quotas.batches import batches
from .quotas.metering import run_with_quotas
from .rules import impact, saving, selection
from .rules.cache import rule_cache
from .rules.impact.callers import traffic_records
from .rules.revisions import tracking
from .subscriptions import schedule

# What is worked out from these settings is cached, and a project's tests may change them.
_CACHED_SETTINGS = {"RATELIMIT_PLANS", "CACHES", "ROOT_URLCONF", "DATABASE_ROUTERS", "TIME_ZONE"}


@cache  # Django calls ready() again whenever a test changes INSTALLED_APPS
def connect() -> None:
    # A request.
    hooks.stored_limits = selection
    hooks.gate_for = gate_for
    hooks.run_with_quotas = run_with_quotas
    hooks.observers.append(observe)
    hooks.status_counter = banning

    # The writer, which writes its buffers in this order.
    writer.add(unfinished, failed_logins, batches, violation_log, shed_log, known.known_subjects, statistics)
    writer.add(first_refusals)
    batches.after_write = after_write

    # An edit of the rules, or of a customer's rows.
    saving.followers.append(joining.follow_new_name)
    saving.assignment_followers.append(schedule.follow_assignment)
    impact.reporters.append(lowered_amounts)
    traffic_records.append(has_traffic)
    rule_cache.on_clear.append(active_bans.clear)

    # Each of these listens to signals of its own.
    features = saving, tracking, passwords, corrections, violations, known
    for part in (stores, lifecycle, *features, backends, checks, isolation):
        part.connect()
    pre_save.connect(banning.end_outdated_bans, BanRule)
    setting_changed.connect(_clear_cached_settings)


def _clear_cached_settings(setting: str, **kwargs: object) -> None:
    if setting in _CACHED_SETTINGS:
        conf.cache_clear()
        stores.clear_cached_stores()
        rule_cache.clear()
