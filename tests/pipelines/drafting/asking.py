"""Clicks with known labels, and `init` as a user runs it: read its question, and answer with its --set."""

import re
import shlex
from dataclasses import dataclass

import numpy as np
import pandas as pd

from llp_core.errors import InputError
from pipelines.drafting.draft import draft_config, stated_settings


def clicks(seed=0, rows=4200, days=28, start="2026-03-02", rates=(0.1, 0.2)):
    """Synthetic. `bought` is the label, which the files of rows leave out."""
    random = np.random.default_rng(seed)
    time = pd.Series(pd.Timestamp(start) + pd.to_timedelta(random.integers(days * 86_400, size=rows), "s"))
    campaign = random.integers(5, size=rows)
    phone = random.random(rows) < (campaign + 0.5) / 5
    return pd.DataFrame(
        {
            "time": time,
            "date": time.dt.strftime("%Y-%m-%d"),
            "campaign": [f"C{number}" for number in campaign],
            "device": np.where(phone, "phone", "desktop"),
            "bought": (random.random(rows) < np.where(phone, *rates)).astype(int),
        }
    )


def totals(rows, *keys, size=None):
    return rows.groupby(list(keys), as_index=False).bought.agg(
        conversions="sum", **({size: "size"} if size else {})
    )


def written(frame, name):
    writers = {
        "csv": lambda: frame.to_csv(name, index=False),
        "tsv": lambda: frame.to_csv(name, index=False, sep="\t"),
        "gz": lambda: frame.to_csv(name, index=False, sep=";"),
        "parquet": lambda: frame.to_parquet(name, index=False),
        "jsonl": lambda: frame.to_json(name, orient="records", lines=True),
        "json": lambda: frame.to_json(name, orient="records"),
        "xlsx": lambda: frame.to_excel(name, index=False),
        "dta": lambda: frame.to_stata(name, write_index=False),
        "avro": lambda: _to_avro(frame, name),
        "tfrecord": lambda: _to_tfrecord(frame, name),
    }
    writers[name.rpartition(".")[2]]()
    return name


def _to_avro(frame, name):
    import fastavro

    kinds = {"i": "long", "f": "double"}
    fields = [
        {"name": column, "type": kinds.get(cells.dtype.kind, "string")} for column, cells in frame.items()
    ]
    with open(name, "wb") as file:  # noqa: PTH123
        fastavro.writer(file, {"type": "record", "name": "Line", "fields": fields}, frame.to_dict("records"))


def _to_tfrecord(frame, name):
    import pyarrow as pa

    from llp_core.data.examples import encode_examples
    from llp_core.data.tfrecord import write_records

    columns = {
        column: pa.array([[cell.encode() if isinstance(cell, str) else cell] for cell in cells.tolist()])
        for column, cells in frame.items()
    }
    with open(name, "wb") as file:  # noqa: PTH123
        write_records(file, encode_examples(pa.record_batch(columns)))


@dataclass(frozen=True)
class Outcome:
    """A draft's figures, or else a question's first line and its readings as {options: figures}."""

    figures: str = ""
    text: str = ""
    cause: str = ""
    readings: dict | None = None


def init(rows, reports, *options, keys=(), counts=(), stack=()):
    """`options` are as typed on a command line: `--set KEY=VALUE ...`."""
    overrides = [word for word in shlex.split(" ".join(options)) if word != "--set"]
    reports = [reports] if isinstance(reports, str) else reports
    try:
        draft = draft_config(rows, reports, keys, stated_settings(overrides, None, counts, stack))
    except InputError as error:
        found = re.findall(r"(?m)^  If .*?: (.*)\n +(--set .*)$", str(error))
        return Outcome(
            cause=str(error).partition("\n")[0], readings={chosen: figures for figures, chosen in found}
        )
    return Outcome("; ".join(draft.figures), draft.text)


def rate_in(figures):
    found = re.search(r"rows: ([\d.]+)%", figures)
    return float(found[1]) / 100 if found else np.nan


def sum_of(rows):
    """A pattern for the `Sum` line of a report that counts just these rows."""
    return rf"^{rows.bought.sum():,} in [\d,]+ bags of {len(rows):,} rows: {rows.bought.mean():.2%}"
