"""The record of usage in the database."""
