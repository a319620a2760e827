"""How often `estimate`'s 90% intervals hold the truth, on planted data and on three public data sets.

    python -m benchmarks.intervals --data DIR --out build/intervals

Each finished cell is kept under --out, so an interrupted run goes on where it stopped.
"""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer
from scipy import special

from benchmarks.accuracy_data import load
from llp_core import BagWarning, LLPClassifier

DATA_SETS = ("adult", "bank", "flights")
SCHEMES = ("three reports", "three noisy reports")
PLANTED: dict[str, dict[str, Any]] = {
    "exact": {},
    "Gaussian noise": {"noise": 5.0},
    "rare, Laplace noise": {"intercept": -4.5, "laplace": 1.0},
    "counts under 11 hidden": {"intercept": -2.5, "hidden_below": 11},
    "bags shifted": {"shift": 0.3},
    "four classes": {"classes": 4},
    "an MLP": {"hidden": (8,)},
}
LEAST_ROWS = 200
_PLANTED_WORLDS, _PLANTED_ELECTIONS = 10, 100
_AMONG = "among voters"
_FEATURES, _VALUES = ("site", "device", "hour"), 6


def beside_truth(
    model: LLPClassifier, rows: pd.DataFrame, labels: np.ndarray, groupings: Sequence[list[str]]
) -> pd.DataFrame:
    """The lines of `estimate` for the subgroups that are large enough, with their true rates."""
    tables = []
    for by in groupings:
        if rows.groupby(by).size().max() >= LEAST_ROWS:
            table = model.estimate(rows, by)
            rates = pd.get_dummies(labels).set_axis(rows.index).groupby([rows[name] for name in by]).mean()
            table["truth"] = rates[table["class"].unique()].to_numpy().ravel()
            tables.append(table[table["rows"] >= LEAST_ROWS].drop(columns=by))
    return pd.concat(tables)


def real_cell(name: str, scheme: str, seed: int, folder: Path) -> pd.DataFrame:
    training, test = load(name, folder).split(seed)
    membership, totals = training.bags(scheme, seed)
    model = LLPClassifier().fit(
        training.features, membership, totals.low, noise=np.sqrt(totals.noise), groupings=totals.grouping
    )
    columns = [[column] for column in training.features]
    return pd.concat(
        beside_truth(model, part.features, part.labels.astype(int), columns).assign(rows_of=kind)
        for kind, part in (("own", training), ("other", test))
    )


def planted_world(
    seed: int | Sequence[int],
    bags: int = 300,
    size: int = 100,
    classes: int = 2,
    intercept: float = -1.0,
    shift: float = 0.0,
    noise: float = 0.0,
    laplace: float = 0.0,
    hidden_below: int = 0,
    hidden: tuple[int, ...] = (),
) -> tuple[LLPClassifier, pd.DataFrame, np.ndarray]:
    """A fitted model, its rows and their labels. Bags differ in their mix of three features."""
    random, bag = np.random.default_rng(seed), np.repeat(np.arange(bags), size)
    rows, logits = pd.DataFrame(), intercept + random.normal(0, shift, (bags, classes - 1))[bag]
    for name in _FEATURES:
        mix = random.dirichlet(np.full(_VALUES, 0.5), bags).cumsum(axis=1)
        value = (random.random(len(bag))[:, None] > mix[bag, :-1]).sum(axis=1)
        rows[name] = value.astype(str)
        logits += random.normal(0, 0.6, (_VALUES, classes - 1))[value]
    labels = random.multinomial(1, special.softmax(np.c_[np.zeros(len(bag)), logits], axis=1))
    counts = labels.reshape(bags, size, classes).sum(axis=1)[:, int(classes == 2) :].astype(float)
    counts += random.normal(0, noise, counts.shape) + random.laplace(0, laplace, counts.shape)
    is_small = (counts < hidden_below) & bool(hidden_below)
    low, high = np.where(is_small, 0, counts), np.where(is_small, hidden_below - 1, counts)
    model = LLPClassifier("joint" if hidden else "auto", hidden=hidden).fit(
        rows, bag, low, upper=high, noise=noise, laplace=laplace
    )
    return model, rows, labels.argmax(axis=1)


def planted_cell(scheme: str, seed: int) -> pd.DataFrame:
    if scheme == _AMONG:
        elections = (planted_precincts([seed, number]) for number in range(_PLANTED_ELECTIONS))
        return pd.concat(among_voters(*election) for election in elections).assign(rows_of="own")
    worlds = (planted_world([seed, number], **PLANTED[scheme]) for number in range(_PLANTED_WORLDS))
    groupings = [[name] for name in _FEATURES]
    return pd.concat(beside_truth(*world, groupings) for world in worlds).assign(rows_of="own")


def planted_precincts(seed: int | Sequence[int], precincts: int = 100) -> tuple[LLPClassifier, pd.DataFrame]:
    """A fitted model, and its rows with their true votes. Turnout differs by kind and by precinct."""
    random = np.random.default_rng(seed)
    people = random.multinomial(random.integers(300, 1500, precincts), random.dirichlet([2, 2, 1], precincts))
    turnout, support = (
        special.expit(random.normal(0, deviation, 3) + random.normal(0, 0.25, (precincts, 1)))
        for deviation in (0.8, 1.0)
    )
    for_ash = random.binomial(voters := random.binomial(people, turnout), support)
    votes = {"Ash": for_ash, "Birch": voters - for_ash, "none": people - voters, "people": people}
    rows = pd.DataFrame({name: one.ravel() for name, one in votes.items()}).assign(
        precinct=np.repeat(np.arange(precincts), 3), kind=np.tile(list("abc"), precincts)
    )
    results = rows.groupby("precinct")[["Ash", "Birch", "none"]].sum()
    return LLPClassifier(features=["kind"]).fit(rows, "precinct", results, sample_weight="people"), rows


def among_voters(model: LLPClassifier, rows: pd.DataFrame) -> pd.DataFrame:
    """Each kind's lines among those who voted, with their true shares."""
    votes = rows.groupby("kind")[["Ash", "Birch"]].sum()
    truth = votes.div(votes.sum(axis=1), axis=0).to_numpy().ravel()
    return model.estimate(rows, "kind", among=["Ash", "Birch"]).assign(truth=truth)


def figures(lines: pd.DataFrame) -> pd.Series:
    errors, fragile = (lines["rate"] - lines["truth"]).abs(), lines["fragile"]

    def share_within(low: str, high: str) -> float:
        return 100 * lines["truth"].between(lines[low] - 1e-9, lines[high] + 1e-9).mean()

    return pd.Series(
        {
            "lines": len(lines),
            "covered": share_within("low", "high"),
            "median half-width": 50 * (lines["high"] - lines["low"]).median(),
            "within bounds": share_within("bound_low", "bound_high"),
            "fragile": 100 * fragile.mean(),
            "error, fragile": 100 * errors[fragile].mean(),
            "error, the rest": 100 * errors[~fragile].mean(),
        }
    )


def main(
    data: Annotated[Path, typer.Option(help="The folder of public data sets.")],
    out: Annotated[Path, typer.Option(help="Where each cell's results are kept.")],
    seeds: int = 3,
    first_seed: int = 0,
    only: Annotated[list[str] | None, typer.Option(help="A data set, or `planted`.")] = None,
) -> None:
    warnings.simplefilter("ignore", BagWarning)
    out.mkdir(parents=True, exist_ok=True)
    cases = [*itertools.product(["planted"], [*PLANTED, _AMONG]), *itertools.product(DATA_SETS, SCHEMES)]
    cases, cells = [case for case in cases if not only or case[0] in only], []
    for (name, scheme), seed in itertools.product(cases, range(first_seed, first_seed + seeds)):
        path = out / f"{name}, {scheme}, {seed}.csv"
        if not path.exists():
            cell = planted_cell(scheme, seed) if name == "planted" else real_cell(name, scheme, seed, data)
            path.write_text(cell.to_csv(index=False))
            typer.echo(path.stem, err=True)
        cells.append(pd.read_csv(path).assign(data=name, scheme=scheme))
    for kind, lines in pd.concat(cells, ignore_index=True).groupby("rows_of", sort=False):
        table = lines.groupby(["data", "scheme"], sort=False).apply(figures)
        typer.echo(f"Of {kind} rows, in percent:\n{table.round(2).to_string()}\n")


if __name__ == "__main__":
    typer.run(main)
