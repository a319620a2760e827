"""How the bags' totals respond to a model's weights, for the optimiser, for tuning and for intervals."""
