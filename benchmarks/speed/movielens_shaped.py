"""A synthetic folder in the layout of MovieLens 20M, with ratings that follow the genome."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

MOVIES, TAGS = 10_370, 1128
_FIRST_SECOND, _DAYS = 820_454_400, 7000
_GENRES = np.array(
    ["Action", "Comedy", "Crime", "Drama", "Fantasy", "Horror", "Romance", "Sci-Fi", "Thriller", "War"]
)


def write(folder: Path, ratings: int, seed: int = 0) -> None:
    random, ids = np.random.default_rng(seed), np.arange(1, MOVIES + 1)
    folder.mkdir()

    def save(name: str, **columns: object) -> None:
        pa.csv.write_csv(pa.table(columns), folder / f"{name}.csv", pa.csv.WriteOptions(quoting_style="none"))

    traits = random.normal(size=(MOVIES, 12))
    mixed = traits @ random.normal(0, 0.3, (12, TAGS)) + random.normal(-2.3, 0.4, (MOVIES, TAGS))
    relevance = np.round(1 / (1 + np.exp(-mixed)), 4)
    tags = np.arange(1, TAGS + 1)
    save("genome-scores", movieId=ids.repeat(TAGS), tagId=np.tile(tags, MOVIES), relevance=relevance.ravel())
    save("genome-tags", tagId=tags, tag=[f"tag {tag}" for tag in tags])
    genres = ["|".join(_GENRES[flags]) or "(no genres listed)" for flags in traits[:, :10] > 0.9]
    save("movies", movieId=ids, title=[f"Movie {movie}" for movie in ids], genres=genres)

    activity = random.lognormal(0, 0.7, _DAYS)
    day = random.choice(_DAYS, ratings, p=activity / activity.sum())
    # As in a slice of the real ratings, 22,000 of them name about 4,900 distinct movies.
    popularity = (ids + 100.0) ** -1.55
    popular = random.choice(MOVIES, ratings, p=popularity / popularity.sum())
    in_fashion = day * MOVIES // _DAYS + random.geometric(0.05, ratings)  # so that bags differ
    movie = np.where(random.random(ratings) < 0.1, in_fashion, popular) % MOVIES
    quality = 0.45 * traits[:, 0] + 0.3 * np.abs(traits[:, 1]) - 0.25 * np.maximum(traits[:, 2], 0)
    stars = np.clip(np.round(2 * (3.55 + quality[movie] + random.normal(0, 0.9, ratings))) / 2, 0.5, 5)
    seconds = _FIRST_SECOND + 86_400 * day + random.integers(86_400, size=ratings)
    save("ratings", userId=np.arange(ratings) // 145 + 1, movieId=ids[movie], rating=stars, timestamp=seconds)
