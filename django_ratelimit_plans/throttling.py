"""The throttle for DRF. adapters/drf.py has how it works."""

from .adapters.drf import PlanThrottle

__all__ = ["PlanThrottle"]
