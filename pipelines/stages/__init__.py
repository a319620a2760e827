"""The stage driver: what is up to date in a run folder, and how to bring the rest up to date."""
