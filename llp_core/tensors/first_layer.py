"""The first layer's products, a part at a time.

Gathering all of a minibatch's vectors at once fills tens of fresh megabytes in every step, which costs more
than the arithmetic. The gradients are written out, because that of a loop would keep every part.
"""

from collections.abc import Callable

from llp_core.arrays import Array
from llp_core.tensors.framework import tf

_ITEM_CHUNK = 256
_FEW_UNITS = 8

WithGradient = tuple[Array, Callable[[Array], Array]]


def slot_units(ids: Array, kernel: Array) -> Array:
    """[rows, units]: the sum over each row's columns of kernel[id]."""
    if kernel.shape[1] <= _FEW_UNITS:
        return tf.einsum("rcu,c->ru", tf.gather(kernel, ids), tf.ones(ids.shape[1]))  # faster than reduce_sum
    columns = tf.transpose(ids)

    @tf.custom_gradient
    def product(kernel: Array) -> WithGradient:
        def gradient(by_unit: Array) -> Array:
            def add(total: Array, column: Array) -> Array:
                return tf.tensor_scatter_nd_add(total, column[:, None], by_unit)

            return tf.foldl(add, columns, tf.zeros_like(kernel))

        fixed, zeros = tf.stop_gradient(kernel), tf.zeros([tf.shape(ids)[0], kernel.shape[1]])
        return tf.foldl(lambda total, column: total + tf.gather(fixed, column), columns, zeros), gradient

    return product(kernel)


def token_units(tokens: tuple[Array, ...], kernel: Array) -> Array:
    """[rows, units]: the product of a sparse matrix with `kernel`. Its entries come as `Minibatch.tokens`."""
    rows, slots, values = tokens

    def spread(source: Array, origins: Array, targets: Array, zeros: Array) -> Array:
        def add(total: Array, part: tuple[Array, ...]) -> Array:
            origin, target, value = part
            return tf.tensor_scatter_nd_add(
                total, target[:, None], value[:, None] * tf.gather(source, origin)
            )

        return tf.foldl(add, (origins, targets, values), zeros)

    @tf.custom_gradient
    def product(kernel: Array) -> WithGradient:
        units = spread(tf.stop_gradient(kernel), slots, rows, tf.zeros([tf.shape(rows)[1], kernel.shape[1]]))
        return units, lambda by_unit: spread(by_unit, rows, slots, tf.zeros_like(kernel))

    return product(kernel)


def item_units(table: Array, items: Array, kernel: Array) -> Array:
    """table[items] @ kernel, followed by some rows of padding."""
    chunks = tf.reshape(tf.pad(items, [[0, -tf.size(items) % _ITEM_CHUNK]]), [-1, _ITEM_CHUNK])

    @tf.custom_gradient
    def product(kernel: Array) -> WithGradient:
        def gradient(by_unit: Array) -> Array:
            def add(total: Array, part: tuple[Array, Array]) -> Array:
                chunk, by_chunk = part
                return total + tf.matmul(by_chunk, tf.gather(table, chunk), transpose_a=True)

            return tf.transpose(tf.foldl(add, (chunks, by_unit), tf.zeros(kernel.shape[::-1])))

        fixed = tf.stop_gradient(kernel)
        units = tf.map_fn(
            lambda chunk: tf.gather(table, chunk) @ fixed, chunks, fn_output_signature=tf.float32
        )
        return units, gradient

    return tf.reshape(product(kernel), [-1, kernel.shape[1]])
