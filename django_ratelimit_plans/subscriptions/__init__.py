"""Who has which plan, with how many seats, and for which billing periods."""
