"""`report.query`: the user's SQL over a report's table, within limits on time and memory."""

import pickle
import subprocess
import sys
from pathlib import Path

import pyarrow as pa

from llp_core import limits
from llp_core.errors import InputError

_SHARE_OF_THE_QUERY = 0.6
"""The command that waits for the query takes the rest of the memory."""


def run_query(query: str, report: pa.Table, key: str) -> tuple[pa.Table, frozenset[str]]:
    """The result as text, and those of its columns that were numbers with a decimal point."""
    arguments = query, report, limits.QUERY_SECONDS, int(_SHARE_OF_THE_QUERY * limits.QUERY_BYTES)
    script = Path(__file__).with_name("sealed.py")
    ended = subprocess.run([sys.executable, "-P", script], input=pickle.dumps(arguments), capture_output=True)
    if ended.returncode:
        cause = ended.stderr.decode(errors="replace") or f"it ended with status {ended.returncode}"
        raise OSError(f"The process for {key}.query failed: {cause}")
    outcome, detail = pickle.loads(ended.stdout)
    if outcome == "done":
        return detail
    names, smaller = ", ".join(map(repr, report.column_names[:40])), "Filter or add up its lines earlier."
    messages = {
        "statement": " must be one SELECT, PIVOT or UNPIVOT over the table `report`. It cannot change "
        "settings, load extensions or write files. Remove any other statement.",
        "access": f" may read only the table `report`. Name any other file in {key}.path. {detail}",
        "time": f" ran for over {limits.QUERY_SECONDS} seconds, the limit. {smaller}",
        "memory": f" and its result need over {limits.QUERY_BYTES:,} bytes of memory, the limit. {smaller}",
        "empty": " gives no lines. Check its conditions: every cell of `report` is text.",
        "mistake": f": {detail}\nCorrect the query. The columns of `report`, all text, are {names}.",
    }
    raise InputError(f"{key}.query{messages[outcome]}")
