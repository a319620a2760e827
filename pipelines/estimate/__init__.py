"""`genbags estimate`: rates of subgroups, with intervals and bounds."""
