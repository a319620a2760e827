"""Earlier methods for label proportions, for data that fits in memory."""
