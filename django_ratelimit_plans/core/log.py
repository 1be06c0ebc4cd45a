"""The app's one logger. Projects configure it by its name."""

import logging

logger = logging.getLogger("django_ratelimit_plans")
