"""The weights that combine bags into generalized bags. docs/weights.md states the problem."""
