"""Login rules and locks."""
