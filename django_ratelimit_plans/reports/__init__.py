"""Read-only answers for people: explain, finding a customer, the usage endpoint, and their wording."""
