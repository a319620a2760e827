"""Retraining on a schedule: data windows, the gate, and the registry of promoted models."""
