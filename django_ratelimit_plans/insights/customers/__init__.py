"""What is remembered of customers, and finding, listing and describing them."""
