"""From rows to bags. `graph` wires together the plain functions of the other modules."""
