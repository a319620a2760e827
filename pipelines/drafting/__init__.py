"""`genbags init`: from a sample of the files to a commented config."""
