"""Plans, endpoints and limits, and what is set for one subject."""
