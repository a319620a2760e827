"""CSV that a spreadsheet shows as it was written."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_NUMBER = r"^[+\-]?(\d+[.,]?\d*|\.\d+)([eE][+\-]?\d+)?$"


def defused(text: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """`text` with an apostrophe before whatever a spreadsheet would run as a formula."""
    risky = pc.match_substring_regex(text, _FORMULA)
    if not pc.any(risky).as_py():
        return text
    risky = pc.and_not(risky, pc.match_substring_regex(text, _NUMBER))
    return pc.if_else(risky, pc.utf8_replace_slice(text, 0, 0, "'"), text)


def csv_bytes(table: pa.Table, header: bool = True) -> bytes:
    columns = [defused(one.cast(pa.string())) if _is_text(one.type) else one for one in table.columns]
    safe = pa.table(columns, names=defused(pa.array(table.column_names, pa.string())).to_pylist())
    sink = pa.BufferOutputStream()
    if header:
        _write(pa.table([[name] for name in safe.column_names], names=safe.column_names), sink)
    _write(safe, sink)
    return sink.getvalue().to_pybytes()


def _is_text(kind: pa.DataType) -> bool:
    """Arrow has several types for it, and pandas gives the large one."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _write(table: pa.Table, sink: pa.NativeFile) -> None:
    # Arrow quotes all text or none; plain output is easier to read where nothing needs quotes.
    texts = [column for column in table.columns if pa.types.is_string(column.type)]
    needs_quotes = any(pc.any(pc.match_substring_regex(text, r'[",;\t\r\n]')).as_py() for text in texts)
    options = pa.csv.WriteOptions(include_header=False, quoting_style="needed" if needs_quotes else "none")
    pa.csv.write_csv(table, sink, options)
