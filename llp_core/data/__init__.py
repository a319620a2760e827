"""Encoded rows, bag totals, and the records that store them."""
