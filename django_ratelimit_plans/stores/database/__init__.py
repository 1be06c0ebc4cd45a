"""The store in the project's database, for sites that have no Redis, and for logins while Redis is down."""
