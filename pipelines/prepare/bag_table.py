"""Bags as a table: in memory while they are settled, and as the run folder's `bags.parquet`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from llp_core.data.totals import Totals
from llp_core.encoding.columns import KEY_SEPARATOR
from llp_core.families import LOGIT
from llp_core.matrices import matrix_of, table_of
from pipelines.storage import files


def bag_table(groups: pa.Table, totals: Totals) -> pa.Table:
    labels = {"totals": matrix_of(groups, "totals")} if "unlabelled" in groups.column_names else {}
    kept = (
        name for name in ("hash", "key", "by", "rows", "squares", "unlabelled") if name in groups.column_names
    )
    return table_of(
        **{name: groups[name] for name in kept},
        **labels,
        size=totals.sizes,
        low=totals.low,
        high=totals.high,
        noise=np.array(totals.noise),
        law=pa.array(totals.law.tolist(), pa.string()),
        scale=np.array(totals.scale),
        arrived=np.array(totals.arrived),
    )


def totals_of(bags: pa.Table, link: str = LOGIT) -> Totals:
    """From the bag table, in memory or as `bags.parquet` has it, which names an amount's `link` itself."""

    def matrix(name: str) -> np.ndarray:
        if pa.types.is_fixed_size_binary(bags[name].type):
            return matrix_of(bags, name)
        return pc.list_flatten(bags[name]).to_numpy().reshape(len(bags), -1)

    names = {"grouping", "distribution", "noise", "law", "scale", "arrived", "held", "overdispersion"}
    link = (bags.schema.metadata or {}).get(b"link", link.encode()).decode()
    columns = {name: bags[name].to_numpy() for name in names & set(bags.column_names)}
    return Totals(bags["size"].to_numpy(), matrix("low"), matrix("high"), **columns, link=link)


def row_counts(bags: pa.Table) -> np.ndarray:
    """Where rows have weights, a bag's size is their sum and not their number."""
    return bags["rows" if "rows" in bags.column_names else "size"].to_numpy()


def write_bag_table(path: str, bags: pa.Table) -> None:
    def as_lists(name: str) -> pa.Array:
        matrix = matrix_of(bags, name)
        return pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])

    columns = {
        "key": pc.split_pattern(bags["key"], KEY_SEPARATOR),
        "low": as_lists("low"),
        "high": as_lists("high"),
    }
    plain = ("grouping", "distribution", "held_out", "hash", "size", "noise", "law", "scale", "arrived")
    kept = {name: bags[name] for name in (*plain, "rows", "held") if name in bags.column_names}
    with files.create(path) as file:
        pq.write_table(pa.table(kept | columns, metadata=bags.schema.metadata), pa.PythonFile(file, "w"))
