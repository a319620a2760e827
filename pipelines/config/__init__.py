"""The config file: its schema, its defaults, and messages for its mistakes."""
