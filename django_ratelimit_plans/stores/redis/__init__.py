"""The store in Redis or Valkey. It imports no client library, but uses the one that the project does."""
