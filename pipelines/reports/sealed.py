"""The process that runs a report's query, in a DuckDB that can reach nothing else.

DuckDB's own limit on memory leaves out long strings and the result, so the system limits this process.
It reads its pickled arguments from stdin and writes the pickled outcome to stdout.
"""

import pickle
import resource
import sys
import threading
from typing import Any

import duckdb
import pyarrow as pa

_SEALED: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,  # or a table's name could stand for one of our variables
    "temp_directory": "",
    "threads": 1,  # so that the result's lines come in the same order each time
    "lock_configuration": True,
}
_FRACTIONS = ("float", "double", "decimal")
_READING_FACTOR, _LINE_BYTES = 6, 700
"""To read and join a result takes this many times its bytes, and this many more for each line."""


def run_sealed(query: str, report: pa.Table, seconds: float, memory: int) -> tuple[str, Any]:
    """`done` with the result and its columns of fractions, or else the kind of failure with its message."""
    with duckdb.connect(config=_SEALED | {"memory_limit": f"{memory}B"}) as database:
        database.register("report", report)
        timer = threading.Timer(seconds, database.interrupt)
        timer.start()
        try:
            if not _only_reads(query, database):
                return "statement", ""
            result, batches = database.sql(query), []
            names = result.select("*").columns
            text = result.select("coalesce(columns(*)::varchar, '')")
            for batch in pa.RecordBatchReader.from_stream(text):
                batches.append(batch)
                if (memory := memory - _READING_FACTOR * batch.nbytes - _LINE_BYTES * len(batch)) < 0:
                    return "memory", ""
            if not sum(map(len, batches)):
                return "empty", ""
            fractions = {
                name for name, kind in zip(names, result.types, strict=True) if kind.id in _FRACTIONS
            }
            return "done", (pa.Table.from_batches(batches).rename_columns(names), frozenset(fractions))
        except (duckdb.Error, pa.ArrowException, OSError) as error:  # Arrow wraps the errors of a stream
            causes = {"Permission Error": "access", "Interrupt": "time", "Out of Memory": "memory"}
            found = (kind for words, kind in causes.items() if words.lower() in str(error)[:40].lower())
            return next(found, "memory" if isinstance(error, MemoryError) else "mistake"), str(error)
        finally:
            timer.cancel()


def _only_reads(query: str, database: duckdb.DuckDBPyConnection) -> bool:
    """DuckDB runs a PIVOT as several statements: some versions first create a type for its values."""
    kinds = [statement.type.name for statement in database.extract_statements(query)]
    plain = query.encode("ascii", "replace").decode()  # so that a position counts bytes and characters alike
    firsts = "".join(plain[start] for start, _ in duckdb.tokenize(plain))
    return ";" not in firsts.rstrip(";") and kinds[-1:] in (["SELECT"], ["MULTI"])


if __name__ == "__main__":
    *arguments, allowed = pickle.load(sys.stdin.buffer)
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (allowed, resource.getrlimit(resource.RLIMIT_DATA)[1]))
    pickle.dump(run_sealed(arguments[0], arguments[1], arguments[2], allowed), sys.stdout.buffer)
