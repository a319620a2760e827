from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from llp_core.estimators.kinds import TableKinds

ROWS, RANDOM = 2000, np.random.default_rng(0)
GENRES = ["Comedy", "Drama", "Sci-Fi", "Film Noir", "War", "Horror", "Crime"]
WORDS = [f"word{number}" for number in range(300)]
SECONDS = 1_772_460_000 + RANDOM.integers(10**7, size=ROWS)
TIMES = pd.to_datetime(SECONDS, unit="s")
FEW = RANDOM.integers(40, size=ROWS)


def several(values, least, most, joined=list):
    return [
        joined(RANDOM.choice(values, RANDOM.integers(least, most + 1), False).tolist()) for _ in range(ROWS)
    ]


COLUMNS = {
    "numeric": {
        "floats": RANDOM.normal(size=ROWS),
        "price_index": RANDOM.random(ROWS),
        "age": FEW + 18,
        "decimals": [Decimal(int(cents)) / 100 for cents in SECONDS % 10_000],
        "wait": pd.to_timedelta(FEW + 1000, "s"),
        "written": RANDOM.random(ROWS).astype(str),
    },
    "categorical": {
        "userId": FEW,
        "film_id": RANDOM.zipf(1.25, ROWS) % 5000,
        "digits": FEW.astype(str),
        "codes": pd.Categorical(FEW),
        "bands": pd.cut(FEW, 4),
        "flag": np.where(FEW > 5, FEW > 20, None),
        "campaign": RANDOM.choice(["Brand | Search", "Brand | Video", "Sale | Search"], ROWS),
        "city": [f"Town {number}, State {number % 4}" for number in FEW],
        "schooling": RANDOM.choice(["Some college, no degree", "High school or less"], ROWS),
    },
    "time": {
        "seen": TIMES,
        "zoned": TIMES.tz_localize("UTC").tz_convert("Asia/Tokyo"),
        "dates": TIMES.date,
        "slashes": TIMES.strftime("%d/%m/%Y"),
        "created_at": SECONDS * 1000,
        "date_hour": TIMES.strftime("%Y%m%d%H").astype(int),
    },
    "text": {
        "body": several(WORDS, 0, 30, " ".join),
        "clauses": several([f"it is {word} to me" for word in WORDS], 1, 5, ", ".join),
        "title": several(WORDS, 1, 3, " ".join),
        "page": several(WORDS, 3, 6, lambda words: " ".join(words) + " | The Daily"),
        "chinese": several(list("质量很好太差衣服尺码颜色"), 6, 12, "".join),
    },
    "lists": {
        "genres": several(GENRES, 1, 3, "|".join),
        "commas": several(GENRES, 1, 4, ", ".join),
        "cells": several(GENRES, 0, 3),
        "films": several(np.arange(1, 9000), 5, 5, np.array),
        "padded": several(np.arange(1, 200), 1, 5, lambda ids: ids + [0] * (5 - len(ids))),
    },
    "vectors": {
        "embedding": list(RANDOM.normal(size=(ROWS, 4))),
        "quantised": list(RANDOM.integers(-128, 128, (ROWS, 8))),
        "pixels": list(RANDOM.integers(0, 4, (ROWS, 64))),
        "spaced": [" ".join(map(str, row)) for row in RANDOM.normal(size=(ROWS, 3))],
    },
    "unused": {
        "serial": np.arange(ROWS),
        "order_id": SECONDS,
        "name": [f"Given{number} Family{number}" for number in range(ROWS)],
        "constant": np.full(ROWS, 0.5),
        "blank": [None] * ROWS,
        "basket": [[{"sku": int(number)}] for number in FEW],
    },
}
TABLE = pd.DataFrame({name: cells for columns in COLUMNS.values() for name, cells in columns.items()})


@pytest.fixture(scope="module")
def found():
    return TableKinds.of(TABLE)


@pytest.mark.parametrize("kind", COLUMNS)
def test_the_kind_of_each_column(found, kind):
    assert {name: found.by_column[name] for name in COLUMNS[kind]} == dict.fromkeys(COLUMNS[kind], kind)


def test_each_column_that_is_left_out_is_named(found):
    assert [caution.split("'")[1] for caution in found.cautions] == list(COLUMNS["unused"])


def test_a_time_gives_the_parts_that_it_has(found):
    assert {"seen_hour", "dates_weekday", "date_hour_hour"} <= set(
        found.times
    ) and "dates_hour" not in found.times
    assert (found.times["created_at_hour"].unit, found.dates) == ("ms", "day_first")


def test_weighted_rows_count_as_repeated_ones():
    ages = pd.DataFrame({"age": np.arange(18, 90), "town": [f"town {number}" for number in range(72)]})
    assert TableKinds.of(ages, weights=np.full(72, 9)).by_column == {"age": "numeric", "town": "categorical"}
