"""The store in Redis. It is imported only if the project uses Redis, as redis-py is optional."""
