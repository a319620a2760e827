"""The time that the Python API takes for an election's district, against a plain EM on the same table.

python -m benchmarks.elections --data DIR
"""

import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Annotated

import pandas as pd
import typer
from threadpoolctl import threadpool_limits

from pipelines.reproduce.elections import COUNTRIES, District, estimate_table, plain_em, read_districts


def seconds(method: Callable[[District], object], district: District) -> float:
    began = time.process_time()
    method(district)
    return time.process_time() - began


def main(
    data: Annotated[Path, typer.Option(help="The folder of public data sets.")],
    step: Annotated[int, typer.Option(help="Take one district in this many.")] = 1,
) -> None:
    """Ours is the fit and the table with its intervals. Both run on one thread, and are timed by its CPU."""
    for country in COUNTRIES:
        districts = [district for district, _ in islice(read_districts(data, country), 0, None, step)]
        estimate_table(districts[0])  # so that imports are not timed
        with threadpool_limits(1):
            times = pd.DataFrame(
                {"ours": seconds(estimate_table, one), "plain": seconds(plain_em, one)} for one in districts
            )
        ours, plain = times.mean()
        typer.echo(
            f"{country}, {len(times)} districts: {ours:.2f} s each, against {plain:.3f} s for plain EM: "
            f"{ours / plain:.1f} times, and {(times['ours'] / times['plain']).max():.1f} at worst"
        )


if __name__ == "__main__":
    typer.run(main)
