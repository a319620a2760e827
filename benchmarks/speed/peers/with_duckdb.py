"""DuckDB on two threads: one parse into a table, ENUM casts for the vocabularies, Parquet sorted by bag."""

import os

import duckdb
import numpy as np
import pyarrow as pa

from benchmarks.speed.peers import task

path, out, folds = task.arguments()
# Under a limit its tables must be in a file, where they are compressed and can leave the memory.
limit = os.environ.get("DUCKDB_MEMORY_LIMIT")
settings = {"threads": "2", "memory_limit": limit or "18GB", "temp_directory": str(out / "spill")}
db = duckdb.connect(str(out / "tables.duckdb") if limit else ":memory:", config={**settings})
types = {
    name: "TINYINT" if name == "label" else "INTEGER" if name in task.NUMBERS else "VARCHAR"
    for name in task.COLUMNS
}
db.execute(
    f"""CREATE TABLE raw AS SELECT label, {", ".join(task.NUMBERS + task.TEXTS)}
    FROM read_csv(?, delim = '\t', header = false, quote = '', auto_detect = false, columns = {types})""",
    [path],
)
db.execute("SET preserve_insertion_order = false")
held_out = f"hash(rowid) % {folds} = 0" if folds else "false"
db.execute(f"CREATE VIEW training AS FROM raw WHERE NOT ({held_out})")
for name in task.CATEGORICAL:
    db.execute(
        f"""CREATE TYPE {name}_values AS ENUM (SELECT {name} FROM training WHERE {name} IS NOT NULL
        GROUP BY ALL ORDER BY count(*) DESC, {name} LIMIT 10000)"""
    )
db.execute(
    f"""CREATE TABLE bags AS SELECT row_number() OVER ()::INTEGER AS bag, C14, C7,
    count(*) AS size, sum(label)::INTEGER AS count
    FROM training GROUP BY C14, C7 HAVING size BETWEEN {task.MIN_SIZE} AND {task.MAX_SIZE}"""
)
for name, column, table, groups in (
    ("distributions", "C14", "bags", task.DISTRIBUTIONS),
    ("proxies", "C15", "training", task.PROXIES),
):
    packed = task.pack(
        dict(db.execute(f"SELECT {column}, count(*) FROM {table} GROUP BY ALL").fetchall()), groups
    )
    db.register(name, pa.table({column: list(packed), name: pa.array(packed.values(), pa.int8())}))

ids = [
    f"coalesce(enum_code(try_cast({name} AS {name}_values)) + 1, 0)::USMALLINT AS {name}"
    for name in task.CATEGORICAL
]
ids += [
    f"coalesce((floor(ln(greatest({name} + 0.51, 0.9)) / ln(1.5)) + 2)::USMALLINT, 0) AS {name}"
    for name in task.NUMBERS
]
db.execute(
    f"""CREATE TABLE kept AS SELECT bag, proxies, {", ".join(ids)}
    FROM training JOIN bags USING (C14, C7) JOIN proxies USING (C15)"""
)
db.execute(f"COPY (FROM kept ORDER BY bag) TO '{out}/bags.parquet' (COMPRESSION uncompressed)")
db.execute(
    f"COPY (SELECT label, {', '.join(ids)} FROM raw WHERE {held_out}) TO '{out}/test.parquet' (COMPRESSION "
    "uncompressed)"
)

bags = db.execute(
    "SELECT C14 || '/' || C7 AS key, size, count, distributions FROM bags JOIN distributions USING (C14) "
    "ORDER BY bag"
).fetchnumpy()
cells = db.execute("SELECT bag, proxies, count(*) AS rows FROM kept GROUP BY ALL").fetchnumpy()
counts = np.zeros((len(bags["key"]), task.PROXIES))
counts[cells["bag"] - 1, cells["proxies"]] = cells["rows"]
task.save_moments(out, counts, np.asarray(bags["distributions"]))
task.save_totals(
    out, dict(zip(bags["key"], zip(bags["size"].tolist(), bags["count"].tolist(), strict=True), strict=True))
)
