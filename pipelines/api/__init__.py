"""The pipelines from Python: run a config, and use its model as an estimator."""
