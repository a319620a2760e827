"""The processes that train one model together. Each reads a share of the rows, and all hold one model."""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # a command checks its config before it loads NumPy
    import numpy as np

    from llp_core.arrays import Array


class Team:
    """One process alone. `tensors.cluster.Cluster` is a team of several.

    Every member must make the same calls in the same order, because each call waits for all members.
    """

    index = 0
    """Member 0 is the chief, which alone writes files."""
    size = 1

    def sum(self, array: Array) -> Array:
        """The sum over the members of a NumPy array or a tensor."""
        return array

    def gather(self, content: bytes) -> list[bytes]:
        """Each member's `content`, in the order of the members."""
        if self.size == 1:
            return [content]
        import numpy as np

        lengths = self.sum(len(content) * (np.arange(self.size) == self.index))
        starts = np.r_[0, np.cumsum(lengths)]
        joined = np.zeros(starts[-1] // 8 * 8 + 8, np.uint8)
        joined[starts[self.index] : starts[self.index + 1]] = np.frombuffer(content, np.uint8)
        joined = self.sum(joined.view(np.int64)).view(np.uint8)
        return [part.tobytes() for part in np.split(joined, starts[1:])[:-1]]

    def gather_arrays(self, arrays: Sequence[np.ndarray]) -> list[list[np.ndarray]]:
        """Each member's `arrays`, in the order of the members."""
        if self.size == 1:
            return [list(arrays)]
        import numpy as np

        np.savez(file := io.BytesIO(), *arrays)
        return [list(np.load(io.BytesIO(content)).values()) for content in self.gather(file.getvalue())]

    def from_chief(self, *arrays: np.ndarray) -> list[np.ndarray]:
        """The chief's `arrays`. Machines may round differently, and the members must not drift apart."""
        return [self.sum(array * (self.index == 0)) for array in arrays]


ALONE = Team()
