"""`genbags plan`: from rows on disk, or an earlier run, to the reports to ask for."""
