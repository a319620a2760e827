"""Which reports to ask for: the groupings that teach most about single rows. No label is needed."""
