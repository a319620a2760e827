"""Synthetic rows with a planted label model, stored as `prepare` would store them."""

from dataclasses import dataclass, replace

import numpy as np

from llp_core.data.design import Design
from llp_core.data.features import Features, FeatureSpace
from llp_core.data.in_memory import store_bags
from llp_core.data.parts import Part, Parts
from llp_core.data.pieces import RecordFiles
from llp_core.data.problem import membership_of
from llp_core.data.records import Rows, encode_chunks
from llp_core.data.tfrecord import write_records
from llp_core.data.totals import Totals
from llp_core.families.classes import probabilities
from llp_core.models.predictor import Predictor
from llp_core.objectives.joint import JointLoss


@dataclass
class Planted:
    space: FeatureSpace
    features: Features
    logits: np.ndarray
    labels: np.ndarray
    bags: np.ndarray
    totals: Totals

    def miss(self, predictor):
        """The mean distance of the model's chances from the true ones, as a share of the constant's."""
        truth = probabilities(self.logits)
        predicted = probabilities(predictor.logits(Design(self.features, self.space)))
        return np.abs(predicted - truth).mean() / np.abs(truth.mean(axis=0) - truth).mean()


def plant(rows=6000, bags=100, reports=3, outputs=1, columns=2, levels=6, items=0, seed=0, sorting=1.0):
    """Each report sorts the rows by a noisy random score of their features, and cuts them into `bags`."""
    random = np.random.default_rng(seed)
    table = random.normal(size=(items, 2 if items else 0)).astype(np.float32)
    space = FeatureSpace(columns, columns * levels, 1, ((0, levels),), table)
    features = Features(
        (random.integers(levels, size=(rows, columns)) + levels * np.arange(columns)).astype(space.id_dtype),
        random.normal(size=(rows, 1)).astype(np.float32),
        random.integers(max(items, 1), size=(rows, space.item_columns)).astype(np.int32),
    )

    def score(width):
        kernel = random.normal(size=(space.width, width)) * np.sqrt(3 / (columns + 1))
        return Predictor.linear(kernel, np.zeros(width)).logits(Design(features, space))

    logits = score(outputs) - 0.7
    every_class = np.column_stack([0 * logits, logits]) if outputs == 1 else logits
    labels = (every_class + random.gumbel(size=every_class.shape)).argmax(axis=1)
    ranks = (sorting * score(reports) + random.normal(size=(rows, reports))).argsort(axis=0).argsort(axis=0)
    members = ranks * bags // rows + bags * np.arange(reports)
    membership = membership_of(members, bags * reports).tocsr()
    counts = membership @ np.eye(max(outputs, 2))[labels, -outputs:]
    report = np.repeat(np.arange(reports, dtype=np.int32), bags)
    totals = replace(Totals.exact(np.diff(membership.indptr), counts), grouping=report, distribution=report)
    return Planted(space, features, logits, labels, members, totals)


def on_one_part(loss):
    def of_array(logits):
        value, (gradient,) = loss([logits])
        return value, gradient

    return of_array


def joint_loss(membership, totals, overlap, weights=1.0):
    return on_one_part(JointLoss(Parts([Part(membership, weights)], overlap), totals))


class FolderFiles(RecordFiles):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def write(self, name, records):
        self.folder.mkdir(exist_ok=True)
        with (self.folder / name).open("wb") as file:
            write_records(file, records)
        return str(self.folder / name)


def store(planted, folder, held_out=None, record_rows=1 << 30):
    parts = planted.space, planted.features, planted.bags, planted.totals
    labelled = encode_chunks(Rows(planted.features, labels=planted.labels))
    return replace(
        store_bags(FolderFiles(folder), *parts, held_out, record_rows),
        labelled_files=[FolderFiles(folder).write("labelled.tfrecord", labelled)],
        labelled_rows=len(planted.labels),
    )
