"""What `prepare` hands to the trainer."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from llp_core.data.design import Design
from llp_core.data.features import FeatureSpace
from llp_core.data.parts import Lazily, Part, Parts, Shelf, in_threads
from llp_core.data.pieces import Piece, RecordFiles
from llp_core.data.problem import SplitProblem, membership_of
from llp_core.data.records import Rows, decode_rows
from llp_core.data.totals import Totals
from llp_core.team import ALONE, Team

_ENTRIES_PER_PART = 5_000_000


@dataclass(frozen=True)
class StoredBags:
    """TFRecord files, with the little that is kept in memory beside them."""

    space: FeatureSpace
    totals: Totals
    """Records name a bag by its position here."""
    held_out: np.ndarray
    """Per bag: kept for evaluation, so that neither training nor model selection may look at its total."""
    bag_files: Sequence[Sequence[str]]
    """For each distribution, the files of its training bags, in random order. Only minibatches need them."""
    row_files: Sequence[str]
    """Chunks that hold each row of any bag once, with the bags that it is in, held out or not."""
    rows: int
    overlap: int
    """The most bags that one row can be in."""
    labelled_files: Sequence[str] = ()
    """Chunks of training rows with their labels: only where the supervised baseline was asked for."""
    labelled_rows: int = 0
    bag_rows: np.ndarray | None = None
    """Where rows have weights: the number of rows in each bag, whose size is the sum of their weights."""
    unit: float = 1.0
    """The unit of the `totals`. The labelled rows' amounts must be divided by it too."""
    set_aside: Sequence[int] | np.ndarray = ()
    """The held-out bags that have records all the same."""
    row_weight: float = 1.0
    """A factor on every row's weight, which the `totals` include."""
    files: RecordFiles = field(default_factory=RecordFiles)
    team: Team = ALONE
    shelf: Shelf[Rows] | None = None

    @cached_property
    def training_totals(self) -> Totals:
        return self.totals.take(~self.held_out)

    @property
    def row_counts(self) -> np.ndarray:
        """Per bag."""
        return (
            np.rint(self.totals.sizes / self.row_weight).astype(np.int64)
            if self.bag_rows is None
            else self.bag_rows
        )

    def in_units(self, unit: float) -> "StoredBags":
        return replace(self, totals=self.totals.in_units(unit), unit=self.unit * unit)

    def setting_aside(self, bags: np.ndarray) -> "StoredBags":
        """Holds out these bags too. Their records stay in the files, but get no weight."""
        held_out = self.held_out | np.isin(np.arange(len(self.totals)), bags)
        return replace(self, totals=self.totals.hiding(held_out), held_out=held_out, set_aside=bags)

    def read(self, paths: Sequence[str]) -> Sequence[Rows]:
        """This member's share of the rows, in one part or more. A sum over them needs `team.sum`."""
        space = self.space
        entries = space.row_entries + self.overlap + 8 * self.totals.outputs
        # Each part costs an array for all the bags, so it has at least as many rows.
        rows = max(_ENTRIES_PER_PART // entries, len(self.totals))
        stored = self.labelled_rows if paths is self.labelled_files else self.rows
        part_bytes = rows * sum(map(self.files.size, paths)) // stored + 1
        pieces = list(filter(self.files.span, self.files.share(paths, self.team, part_bytes)))
        if not pieces:
            return [self._decoded([Piece(paths[0], 0, 1)]).take(slice(0))]
        ends = np.cumsum([piece.stop - piece.start for piece in pieces])
        cuts = [0, *np.flatnonzero(np.diff(ends // part_bytes)) + 1, len(pieces)]
        return Lazily(self._decoded, [pieces[start:stop] for start, stop in pairwise(cuts)])

    def split(self) -> SplitProblem:
        """The training bags, numbered among themselves."""
        places = np.append(np.where(self.held_out, -1, np.cumsum(~self.held_out) - 1), -1).astype(np.int32)

        def part_of(rows: Rows) -> Part:
            membership = membership_of(places[rows.bags], len(self.training_totals), np.int8)
            return Part(membership, rows.features.row_weights)

        rows = self.row_parts
        parts = Parts(Shelf(in_threads(part_of, rows)), self.overlap > 1, self.team)
        designs = Lazily(lambda one: Design(one.features, self.space), rows)
        return SplitProblem(
            parts, designs, self.training_totals, self.space.row_entries * bool(self.space.wide)
        )

    def with_every_bag(self) -> "StoredBags":
        return replace(self, held_out=np.zeros_like(self.held_out))

    def shelved(self) -> "StoredBags":
        """For many passes: this member's rows are decoded once, and kept in a temporary file."""
        if self.shelf is not None:
            return self
        return replace(self, shelf=Shelf(in_threads(lambda rows: rows, self.read(self.row_files))))

    @property
    def row_parts(self) -> Sequence[Rows]:
        """This member's share of the `row_files`, each row at its weight here."""
        rows = self.read(self.row_files) if self.shelf is None else self.shelf
        return rows if self.row_weight == 1 else Lazily(self._reweighted, rows)

    def _decoded(self, pieces: Sequence[Piece]) -> Rows:
        return decode_rows([record for piece in pieces for record in self.files.records(piece)], self.space)

    def _reweighted(self, rows: Rows) -> Rows:
        weights = np.full((len(rows.features), 1), self.row_weight) * rows.features.row_weights
        return replace(rows, features=replace(rows.features, weights=weights[:, 0]))
