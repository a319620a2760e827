"""The optimisers: full-batch in memory, and minibatches streamed from TFRecords."""
