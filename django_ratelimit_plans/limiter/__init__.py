"""The one request path: select the limits, count them together, and settle up afterwards."""
