"""Totals from published tables, or simulated from labelled rows."""
