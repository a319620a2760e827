"""JSON Lines, read in blocks, and JSON documents, which become JSON Lines first."""
