"""TensorFlow, loaded without its start-up messages, and its form of the losses' array operations."""

import os
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any


def _load() -> ModuleType:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Some of its libraries write straight to the descriptor as they load, before they read that setting.
    saved = os.dup(2)
    with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), 2)
    try:
        import tensorflow
    finally:
        os.dup2(saved, 2)
        os.close(saved)
    return tensorflow


tf: Any = _load()

TENSORFLOW = SimpleNamespace(
    **{name: getattr(tf, name) for name in ("abs", "cos", "exp", "sigmoid", "sign", "sin", "sqrt")},
    **{name: getattr(tf, name) for name in ("maximum", "minimum", "reshape", "roll", "where")},
    arctan2=tf.atan2,
    constant=partial(tf.constant, dtype=tf.float32),
    columns=tf.transpose,
    whole=lambda values: tf.cast(tf.where(tf.math.is_finite(values), values, 0.0), tf.int32),
    i0e=tf.math.bessel_i0e,
    i1e=tf.math.bessel_i1e,
    log=tf.math.log,
    logsumexp=partial(tf.reduce_logsumexp, axis=1, keepdims=True),
    segment_sum=tf.math.unsorted_segment_sum,
    relu=tf.nn.relu,
    softmax=tf.nn.softmax,
    softplus=tf.nn.softplus,
    sum=tf.reduce_sum,
    take=tf.gather,
    bit_count=lambda bits: tf.cast(tf.raw_ops.PopulationCount(x=bits), tf.int32),
    searchsorted=lambda cuts, values: tf.searchsorted(cuts, values, "right"),
)


def variable(array: Any) -> Any:
    """Real numbers are held in single precision."""
    return tf.Variable(array, dtype=tf.float32 if array.dtype.kind == "f" else None)
