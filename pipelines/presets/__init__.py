"""Links to those files of configs/ that the installed package needs."""
