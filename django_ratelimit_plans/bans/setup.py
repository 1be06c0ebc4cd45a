"""Plugging blocks and bans into the request path."""

from django.db.models.signals import pre_save

from ..limiter import seams
from ..models import BanRule
from ..rules.cache import rule_cache
from . import banning
from .active import active_bans
from .gate import gate_for


def connect() -> None:
    seams.gate_makers.append(gate_for)
    seams.status_counters.append(banning)
    rule_cache.on_forget.append(active_bans.forget)
    pre_save.connect(banning.end_outdated_bans, BanRule)
