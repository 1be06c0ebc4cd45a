"""Integrations with other packages, each of which is imported only if the project uses it."""
