"""Retraining on a schedule: data windows, and the gate that a model must pass."""
