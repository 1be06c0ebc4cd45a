"""What is remembered of requests for the admin: customers, members, traffic and admitted requests."""
