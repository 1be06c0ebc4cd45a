"""Which limits apply: the rulebook, endpoint matching, a subject's plan, and the rules file."""
