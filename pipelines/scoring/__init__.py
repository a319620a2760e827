"""Applying a trained model to rows: metrics and scores."""
