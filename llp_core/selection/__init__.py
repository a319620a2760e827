"""Judging and choosing models from bag totals alone."""
