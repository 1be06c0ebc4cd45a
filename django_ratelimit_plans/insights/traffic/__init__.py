"""Each limit's traffic, from which the refusals under a lower amount are estimated."""
