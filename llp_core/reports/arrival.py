"""How much of a count has arrived, for the groups that have no line of their own to say so."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from llp_core.encoding.columns import KEY_SEPARATOR


@dataclass(frozen=True)
class Arrival:
    """The part that has arrived is taken from the lines that share the key which decides it, such as the day.

    Where no key decides it, or no line has the group's value of that key, it is the mean over all lines.
    """

    mean: float = 1.0
    key: int = 0
    by_value: dict[str, float] = field(default_factory=dict)

    @staticmethod
    def of(lines: pa.Table) -> Arrival:
        stated = lines.select(["key", "arrived"]).filter(pc.is_finite(lines["arrived"]))
        if len(distinct := pc.unique(stated["arrived"])) < 2:
            return Arrival(distinct[0].as_py() if len(distinct) else 1.0)
        mean, deciding = pc.mean(stated["arrived"]).as_py(), []
        for key in range(stated["key"][0].as_py().count(KEY_SEPARATOR) + 1):
            pairs = pa.table({"value": _values(stated, key), "arrived": stated["arrived"]})
            ends = pairs.group_by("value").aggregate([("arrived", "min"), ("arrived", "max")])
            if len(ends) < len(stated) and np.allclose(ends["arrived_min"], ends["arrived_max"]):
                values = zip(ends["value"].to_pylist(), ends["arrived_min"].to_pylist(), strict=True)
                deciding.append(Arrival(mean, key, dict(values)))
        return min(deciding, key=lambda one: len(one.by_value), default=Arrival(mean))

    def filled(self, lines: pa.Table) -> np.ndarray:
        """Each line's `arrived`, or else that of its like."""
        own, usual = lines["arrived"].to_numpy(), np.array([*self.by_value.values(), self.mean])
        places = np.asarray(-1)
        if self.by_value:
            places = (
                pc.index_in(_values(lines, self.key), pa.array(list(self.by_value))).fill_null(-1).to_numpy()
            )
        return np.where(np.isnan(own), usual[places], own)


def _values(lines: pa.Table, key: int) -> pa.ChunkedArray:
    return pc.utf8_lower(pc.list_element(pc.split_pattern(lines["key"], KEY_SEPARATOR), key))
