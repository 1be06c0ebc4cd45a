"""The pages that edit rules: plans, endpoints, limits, their revisions, and one customer's own rules."""
