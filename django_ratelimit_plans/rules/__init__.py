"""Stored rules: the rulebook and its cache, choosing a caller's limits, the rules file, and edits."""
