"""From bag moments to the weights that combine bags into generalized bags."""
