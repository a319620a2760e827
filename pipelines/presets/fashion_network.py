"""The network of fashion-mnist.yaml, as a user would write it."""

from typing import Any

from keras import layers


def build(inputs: dict[str, Any], sizes: dict[str, int], outputs: int) -> Any:
    units = layers.Rescaling(1 / 255)(layers.Reshape((28, 28, 1))(inputs["pixels"]))
    units = layers.RandomFlip("horizontal")(units)
    units = layers.RandomTranslation(1 / 20, 1 / 20, "constant", "nearest")(units)
    for filters, padding in ((16, "same"), (32, "valid")):
        units = layers.MaxPooling2D()(layers.Conv2D(filters, 5, padding=padding, use_bias=False)(units))
        units = layers.ReLU()(layers.BatchNormalization()(units))
    units = layers.Dense(128, use_bias=False)(layers.Dropout(0.2)(layers.Flatten()(units)))
    units = layers.ReLU()(layers.BatchNormalization()(units))
    return layers.Dense(outputs)(layers.Dropout(0.2)(units))
