"""The process that runs a report's query, in a DuckDB that can reach nothing else.

DuckDB's own limit on memory leaves out long strings and the result, so this process watches its own size.
It reads its pickled arguments from stdin and writes the pickled outcome to stdout.
"""

import os
import pickle
import sys
import threading
import time
from pathlib import Path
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
_ending = threading.Lock()


def run_sealed(query: str, report: pa.Table, memory: int) -> tuple[str, Any]:
    """`done` with the result and its columns of fractions, or else the kind of failure with its message."""
    with duckdb.connect(config=_SEALED | {"memory_limit": f"{memory}B"}) as database:
        database.register("report", report)
        try:
            if not (query := _reading_statement(query, database)):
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
            causes = {"Permission Error": "access", "Out of Memory": "memory"}
            found = (kind for words, kind in causes.items() if words.lower() in str(error)[:40].lower())
            return next(found, "memory" if isinstance(error, MemoryError) else "mistake"), str(error)


def _reading_statement(query: str, database: duckdb.DuckDBPyConnection) -> str:
    """The query without its closing semicolon, or nothing unless it is one statement that only reads."""
    plain = query.encode("ascii", "replace").decode()  # so that a position counts bytes and characters alike
    starts = [start for start, kind in duckdb.tokenize(plain) if kind.name != "comment"]
    end = next((start for start in starts if plain[start] == ";"), len(query))
    # DuckDB runs a PIVOT as several statements: some versions first create a type for its values.
    kinds = [statement.type.name for statement in database.extract_statements(query)]
    is_one = all(plain[start] == ";" for start in starts if start > end)
    return query[:end] if is_one and kinds[-1:] in (["SELECT"], ["MULTI"]) else ""


def _watch(seconds: float, memory: int) -> None:
    """Ends this process at either limit. Only Linux tells a process its present size."""
    deadline, pages = time.monotonic() + seconds, Path("/proc/self/statm")
    while time.monotonic() < deadline:
        if pages.exists() and int(pages.read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") > memory:
            _end_with("memory", "")
        time.sleep(0.005)
    _end_with("time", "")


def _end_with(*outcome: Any) -> None:
    with _ending:
        pickle.dump(outcome, sys.stdout.buffer)
        sys.stdout.flush()
        os._exit(0)


if __name__ == "__main__":
    sql, table, most_seconds, most_bytes = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_watch, args=(most_seconds, most_bytes), daemon=True).start()
    _end_with(*run_sealed(sql, table, most_bytes))
