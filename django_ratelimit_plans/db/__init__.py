"""How this app uses the database: queries that cannot fail a request, and the one batch writer."""
