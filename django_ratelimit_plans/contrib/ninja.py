"""A throttle for Django Ninja: `NinjaAPI(throttle=PlanThrottle())`. adapters/ninja.py has how it works."""

from ..adapters.ninja import PlanThrottle

__all__ = ["PlanThrottle"]
