"""The mathematics of learning from label proportions, and its trainers."""
