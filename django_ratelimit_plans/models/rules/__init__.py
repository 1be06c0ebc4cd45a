"""Plans, endpoints and limits, and the rules about one subject."""
