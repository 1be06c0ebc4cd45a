"""The request path: evaluate which limits apply, charge them, finish, and respond."""
