"""The candidate and the current model on several windows, whose files are read as they are now."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from llp_core.errors import InputError
from pipelines.config.schema import Config
from pipelines.execution.scratch import Scratch
from pipelines.prepare.output import Prepared
from pipelines.progress import LOG
from pipelines.retraining import history
from pipelines.retraining.restatement import Files
from pipelines.retraining.trial import Trial, run_trial
from pipelines.retraining.windows import config_for
from pipelines.runs.folder import Run
from pipelines.runs.records import Manifest
from pipelines.runs.registry import WindowRecord
from pipelines.scoring.stored_model import StoredModel
from pipelines.stages.prepare import prepare, require_prepared
from pipelines.storage import files


@dataclass
class Trials:
    run: Run
    """The candidate's."""
    prepared: Prepared
    now: Files
    scorers: Sequence[StoredModel]
    _done: dict[str, Trial] = field(default_factory=dict)

    def of(self, window: str) -> Trial:
        if window not in self._done:
            is_prepared = window in self.run.config.data.path
            self._done[window] = (
                self.on(self.prepared, self.run.config, window) if is_prepared else self._anew(window)
            )
        return self._done[window]

    def on(self, prepared: Prepared, config: Config, window: str) -> Trial:
        """On the bags of a run."""
        return run_trial(prepared, config, window, self.scorers, self.run.beam_arguments)

    def _anew(self, window: str) -> Trial:
        """The bags go to a scratch folder, which the next command clears if this one is killed."""
        LOG.info("retrain: reading %s again, for the gate", window)
        config = config_for(self.now.config, [self.now.window(window)], self.now.arrived)
        run = Run(
            Scratch.within(self.run.folder).folder, config, self.run.beam_arguments, Manifest(stages={})
        )
        try:
            return self.on(prepare(run) or require_prepared(run), config, window)
        finally:
            files.delete_folder(run.folder)

    def record(self, windows: Sequence[str]) -> None:
        """Enters in the index the window asked for, and those of `windows` whose files it has not seen."""
        now, index = self.now, self.now.registry.index
        for name in windows:
            is_asked = name == now.asked.name
            if not is_asked and not now.is_unread(name):
                continue
            if not is_asked and now.readings(name):
                message = (
                    "The files of %s have changed since they were used. The gate takes them as they are now."
                )
                LOG.warning(message, name, extra={"fields": {"changed": [name]}})
            # A window that was only part of a look-back has no place in the history.
            trial = self._if_readable(name) if is_asked or name in index.latest_attempts else None
            level = (
                (history.against_prediction(trial) * history.current_level(index)).tolist() if trial else []
            )
            index.windows[name] = WindowRecord(
                readings=now.readings_with(name, trial.totals if trial else None), level=level
            )

    def _if_readable(self, window: str) -> Trial | None:
        try:
            trial = self.of(window)
        except InputError as error:
            LOG.warning("%s cannot be read, so it is left out of the gate's history. %s", window, error)
            return None
        return trial if len(trial.totals) else None
