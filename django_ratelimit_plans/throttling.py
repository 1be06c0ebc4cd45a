"""The throttle for DRF, under the path that projects put in their settings. See adapters/drf.py."""

from .adapters.drf import PlanThrottle

__all__ = ["PlanThrottle"]
