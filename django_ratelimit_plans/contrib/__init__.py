"""Integrations. Each imports the package that it is for, and nothing else imports it."""
