"""Rates, algorithms and decisions: no Django and no I/O."""
