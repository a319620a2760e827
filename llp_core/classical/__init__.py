"""Earlier methods for label proportions, for data that fits in memory.

Importing this package loads no scikit-learn, so that Beam workers and early checks stay light.
"""

from llp_core.classical.catalogue import CLASSICAL, check_size

__all__ = ["CLASSICAL", "check_size"]
