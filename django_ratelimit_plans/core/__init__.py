"""Rates, algorithms and the values that every layer shares. Nothing here uses Django or does I/O."""
