"""Rates of subgroups given the totals: their intervals, their bounds, and how far they rest on the model."""
