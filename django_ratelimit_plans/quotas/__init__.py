"""Quotas that outlive Redis: checkpoints, thresholds, and usage owed after an outage."""
