"""pandas with categorical columns, filtering by size before it encodes."""

import numpy as np
import pandas as pd

from benchmarks.speed.peers import task

path, out, folds = task.arguments()
types = dict.fromkeys(task.TEXTS, "category") | dict.fromkeys(task.NUMBERS, "float32") | {"label": "int8"}
rows = pd.read_csv(path, sep="\t", names=task.COLUMNS, usecols=list(types), dtype=types)
held_out = (
    np.random.default_rng(0).integers(folds, size=len(rows)) == 0 if folds else np.zeros(len(rows), bool)
)
training = rows[~held_out]
vocabularies = {name: training[name].value_counts().index[:10_000] for name in task.CATEGORICAL}


def encoded(frame: pd.DataFrame) -> np.ndarray:
    ids = [frame[name].cat.set_categories(values).cat.codes + 1 for name, values in vocabularies.items()]
    ids += [
        np.where(frame[name].isna(), 0, 1 + np.searchsorted(task.CUTS, frame[name])) for name in task.NUMBERS
    ]
    return np.column_stack(ids).astype(np.uint16)


sizes = training.groupby(["C14", "C7"], observed=True).label.transform("size")
kept = training[sizes.between(task.MIN_SIZE, task.MAX_SIZE)]
grouped = kept.groupby(["C14", "C7"], observed=True)
bags, bag = grouped.label.agg(["size", "sum"]).reset_index(), grouped.ngroup().to_numpy()
np.save(out / "bags.npy", encoded(kept)[np.argsort(bag, kind="stable")])
np.savez(out / "test.npz", ids=encoded(rows[held_out]), labels=rows.label[held_out])

proxy = kept.C15.map(task.pack(training.C15.value_counts().to_dict(), task.PROXIES)).to_numpy(int)
counts = np.bincount(bag * task.PROXIES + proxy, minlength=len(bags) * task.PROXIES).reshape(len(bags), -1)
distribution = bags.C14.map(task.pack(bags.C14.value_counts().to_dict(), task.DISTRIBUTIONS)).to_numpy(int)
task.save_moments(out, counts.astype(float), distribution)
keys = bags.C14.astype(str) + "/" + bags.C7.astype(str)
task.save_totals(
    out, dict(zip(keys, zip(bags["size"].tolist(), bags["sum"].tolist(), strict=True), strict=True))
)
