"""Quotas that outlive Redis: their history and checkpoints, their thresholds, and usage during an outage."""
