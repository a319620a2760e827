"""A report joined to groups of known sizes, by the functions that `prepare` uses and without its graph."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from llp_core.data.totals import Totals
from llp_core.encoding.columns import KEY_SEPARATOR
from llp_core.reports.keys import RowGroups, key_hashes, key_parts
from llp_core.reports.mismatch import check_keys
from llp_core.reports.report import join_report
from pipelines.config.groupings import Grouping
from pipelines.reports.reading import read_report, report_source
from pipelines.sources.source import list_files

AREAS = {f"A{number:02}": 100 for number in range(1, 21)}
HITS = dict(zip(AREAS, [*range(10, 50, 4)] * 2, strict=True))
CLEAN = {area: (hits, hits) for area, hits in HITS.items()}


def report_text(cell=lambda hits: hits, header="area,hits,n", **cells):
    """The clean report with each count through `cell`, and some areas' cells replaced."""
    return (
        header + "\n" + "".join(f"{area},{cells.get(area, cell(hits))},100\n" for area, hits in HITS.items())
    )


@dataclass(frozen=True)
class Joined:
    keys: list[str]
    totals: Totals
    summary: dict
    warnings: str

    @property
    def ranges(self):
        def plain(ends):
            return round(ends[0], 9) if len(ends) == 1 else tuple(np.round(ends, 9).tolist())

        ends = zip(self.totals.low.tolist(), self.totals.high.tolist(), strict=True)
        return {key: (plain(low), plain(high)) for key, (low, high) in zip(self.keys, ends, strict=True)}


def joined(folder, text, sizes=AREAS, by=("area",), name="report.csv", **settings):
    """`sizes` has the rows of each group, with `/` between its keys. The count is `hits` of `n`."""
    if text is not None:
        (folder / name).write_text(text, encoding="utf-8")
    if not settings.keys() & {"count", "proportion", "percent", "total", "mean"}:
        settings["count"] = "hits"
    grouping = Grouping(keys=by, report={"path": str(folder / name), "size": "n"} | settings)
    report, keys = grouping.report, pa.array([key.replace("/", KEY_SEPARATOR) for key in sizes])
    held = np.array(list(sizes.values()))
    groups = pa.table({"hash": key_hashes(key_parts(keys, len(by)), True), "key": keys, "size": held})
    rows, source = (
        RowGroups(lambda: [groups], has_dates=report.dates != "text"),
        report_source(grouping, report, 0, str(folder)),
    )
    published = read_report(list_files(report, "report"), source, report, report.class_names, rows)
    legend, lines = published.legend, rows.respelled(published.lines, len(by))
    doubts = check_keys(lines, rows, legend)
    found = join_report(groups, lines, legend, [])
    join, keys = published.summary.merge(found.summary), np.array(list(sizes))[found.listed].tolist()
    warnings = " ".join(join.warnings(legend) + doubts)
    return Joined(keys, found.described[0].totals, join.to_json(), warnings)
