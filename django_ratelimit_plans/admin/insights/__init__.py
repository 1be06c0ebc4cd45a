"""The overview, customers, violations, traffic and explain."""
