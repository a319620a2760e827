"""From raw column values to the model's input, in Arrow for the pipelines and in TensorFlow for serving."""
