"""scikit-learn-style estimators for data that fits in memory."""
