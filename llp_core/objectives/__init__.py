"""The losses and the penalty, each written once for NumPy and TensorFlow."""
