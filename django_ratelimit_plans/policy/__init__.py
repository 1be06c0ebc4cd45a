"""Which limits apply: the rulebook and its cache, endpoints, subjects' plans, and the rules file."""
