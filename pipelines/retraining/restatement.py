"""Windows whose files change after they were used, and how much of their totals had arrived before."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from llp_core.data.totals import Totals
from llp_core.errors import InputError
from pipelines.config.schema import Config
from pipelines.prepare.inputs import Inputs
from pipelines.prepare.output import Prepared
from pipelines.progress import LOG
from pipelines.retraining.windows import ROWS_KEY, Window, config_for, report_key, table_paths
from pipelines.runs.contents import checksum
from pipelines.runs.folder import fingerprint, read_manifest, stored_config
from pipelines.runs.registry import Attempt, Reading, Registry
from pipelines.storage import files

_NOTABLE = 0.005
"""A total that moves by less than this fraction is not worth a message."""


@dataclass
class Files:
    """The windows' files as they are now, beside what the registry knows of them."""

    config: Config
    registry: Registry
    asked: Window
    _found: dict[str, dict[str, str] | None] = field(default_factory=dict)

    def window(self, name: str) -> Window:
        return Window.parse(name, self.asked.period)

    def checksums(self, name: str) -> dict[str, str] | None:
        """By config key, or None if a table is gone. Reports are read whole, and large rows in part."""
        if name not in self._found:
            found = {}
            for key, path in table_paths(self.config, self.window(name)).items():
                listed = [(file.path, file.size_in_bytes) for one in path for file in files.find(one)]
                sizes = [size for _, size in listed]
                found[key] = fingerprint(sizes, checksum(listed, key != ROWS_KEY)) if listed else ""
            self._found[name] = found if all(found.values()) else None
        return self._found[name]

    def stamps(self, names: Sequence[str]) -> dict[str, str]:
        """For `Attempt.files`."""
        return {name: fingerprint(found) for name in names if (found := self.checksums(name))}

    def changed_since(self, attempt: Attempt) -> list[str]:
        """The windows that `attempt` rests on, and whose files are there but differ."""
        if attempt.files is None:
            return self._changed_since_run(self.registry.run_folder(attempt.run))
        return [
            name for name, stamp in self.stamps(list(attempt.files)).items() if stamp != attempt.files[name]
        ]

    def _changed_since_run(self, folder: str) -> list[str]:
        """For an attempt that kept no checksums, from the one that its run may have for all its input."""
        prepared, manifest, stored = Prepared.open(folder), read_manifest(folder), stored_config(folder)
        if not (prepared and manifest and stored and "content" in prepared.summary["fingerprints"]):
            return []
        names = list(stored.data.path)
        if not all(map(self.checksums, names)):
            return []
        try:
            now = Inputs.of(config_for(self.config, list(map(self.window, names)))).fingerprints()
        except InputError:
            return []
        content = checksum([(str(file["path"]), int(str(file["size"]))) for file in now])
        if content == prepared.summary["fingerprints"]["content"]:
            return []
        before = {(files.name_of(one["path"]), one["size"], one["modified"]) for one in manifest["inputs"]}

        def is_new(path: str) -> bool:
            found = files.find(path)
            return any(
                (files.name_of(one.path), one.size_in_bytes, one.last_updated_in_seconds) not in before
                for one in found
            )

        paths = {name: table_paths(self.config, self.window(name)).values() for name in names}
        return [name for name in names if any(is_new(path) for table in paths[name] for path in table)]

    def readings(self, name: str) -> list[Reading]:
        record = self.registry.index.windows.get(name)
        return record.readings if record else []

    def is_unread(self, name: str) -> bool:
        """Whether the files are there, and the registry has not seen them as they are."""
        now, readings = self.checksums(name), self.readings(name)
        return bool(now) and not (readings and readings[-1].checksums == now)

    def age(self, name: str) -> int:
        """How many newer windows had a report when this window's reports first stood as they do now."""
        now, readings = self.checksums(name), self.readings(name)
        if readings and (not now or _of_reports(readings[-1].checksums) == _of_reports(now)):
            return readings[-1].age
        lists = [len(one.arrived) for one in self.config.reports if isinstance(one.arrived, tuple)]
        for age in range(max([self.config.retrain.history, *lists]), 0, -1):
            newer = table_paths(self.config, self.window(name).earlier(-age), windowed=True)
            if any(files.find(path) for [path] in _of_reports(newer).values()):
                break
        else:
            age = 0
        return max(age, readings[-1].age + 1) if readings else age

    def arrived(self, index: int, window: Window) -> float:
        """The part of a window's report that is in, where the config gives a number or a list by age."""
        stated, key = self.config.reports[index].arrived, report_key(index)
        if isinstance(stated, tuple):
            return (*stated, 1.0)[min(self.age(window.name), len(stated))]
        assert isinstance(stated, float | int)
        now, readings = self.checksums(window.name), self.readings(window.name)
        if (
            window == self.asked
            or not now
            or not readings
            or readings[0].checksums.get(key, now[key]) == now[key]
        ):
            return stated
        LOG.warning(
            "bags[%d].report.arrived is one number, so it cannot hold for the restated %s too, which is "
            "taken as complete. Give a list by the window's age.",
            index,
            window.name,
        )
        return 1.0

    def readings_with(self, name: str, totals: Totals | None) -> list[Reading]:
        """The window's readings, with one of its files as they are now. Says how much had arrived before."""
        earlier, now = self.readings(name), self.checksums(name) or {}
        earlier = earlier if self.is_unread(name) else earlier[:-1]
        reported = [] if totals is None else _reported(totals, len(self.config.bags))
        readings = [*earlier, Reading(checksums=now, age=self.age(name), reported=reported)]
        for sentence in _arrivals(readings) if self.is_unread(name) and self.config.reports else ():
            LOG.warning("Window %s: %s", name, sentence, extra={"fields": {"restated": name}})
        return readings


def _of_reports(by_key: dict) -> dict:
    return {key: value for key, value in by_key.items() if key != ROWS_KEY}


def _reported(totals: Totals, groupings: int) -> list[list[float]]:
    """For each grouping and output, the total as it was published, with hidden counts at their likeliest."""
    own = (totals.take(totals.grouping == number) for number in range(groupings))
    return [
        (one.rate * np.sum(one.sizes * one.arrived / one.scale)).tolist() if len(one) else [] for one in own
    ]


def _arrivals(readings: Sequence[Reading]) -> Iterator[str]:
    """A sentence for each report whose total has moved, about the class that moved most."""
    *earlier, last = readings
    for index, final in enumerate(last.reported):
        parts = {}
        for reading in earlier:
            if len(before := (reading.reported[index:] or [[]])[0]) == len(final) and np.all(final) and final:
                ratios = np.divide(before, final)
                parts[reading.age] = float(ratios[np.argmax(np.abs(ratios - 1))])
        if all(abs(part - 1) < _NOTABLE for part in parts.values()):
            continue
        shown = " and ".join(f"{part:.0%} at age {age}" for age, part in parts.items())
        sentence = f"of the total that bags[{index}].report now gives, it had given {shown}."
        by_age = [next((parts[one] for one in parts if one >= age), None) for age in range(max(parts) + 1)]
        if all(part and 0 < part <= 1 for part in by_age):
            listed = ", ".join(f"{part:.2g}" for part in by_age)
            sentence += f" If that much has usually arrived, set bags[{index}].report.arrived to [{listed}]."
        yield sentence
