"""The movies of a MovieLens folder: their genres, and the vector that stands for each."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from llp_core.encoding.columns import Text
from llp_core.encoding.encoders import Items
from llp_core.errors import InputError
from pipelines.config.sections import Data
from pipelines.sources.source import InputFile
from pipelines.storage import files

KEY, JOINED = "movieId", ("genres",)


@dataclass(frozen=True)
class Movies:
    """The movies that have a vector. Ratings of any other are left out, as in the paper."""

    ids: pa.Array
    genres: pa.Array

    def positions(self, movie: Text) -> pa.Array:
        return pc.index_in(movie.values, self.ids)

    def genres_of(self, movie: Text) -> Text:
        return movie.with_values(self.genres.take(self.positions(movie)).fill_null(""))


def side_files(data: Data, ratings: InputFile) -> list[str]:
    """movies.csv, then the genome's two files if they are there and wanted."""
    folder = re.sub(r"/[^/]*$", "", ratings.path)
    movies, scores, tags = (
        files.join(folder, f"{name}.csv") for name in ("movies", "genome-scores", "genome-tags")
    )
    paths = [movies, scores, tags] if data.genome and files.exists(scores) else [movies]
    for path in paths:
        if not files.exists(path):
            raise InputError(f"data.path: a MovieLens folder needs {path}.")
    return paths


def load_movies(paths: list[str]) -> tuple[Movies, Items, np.ndarray]:
    """The movies, their encoder, and the item table, which ends with the mean row for unknown movies.

    The table is centred. On scores that are all positive Adam moves a unit's weights in step, and ReLUs die.
    """
    listing = _read(paths[0], movieId=pa.int32(), genres=pa.string())
    ids, names, vectors = _genome(*paths[1:]) if paths[1:] else _genre_flags(listing)
    genres = listing["genres"].take(pc.index_in(ids, listing[KEY].combine_chunks())).combine_chunks()
    movies = Movies(ids.cast(pa.string()), genres)
    items = Items(column=KEY, ids=movies.ids.to_pylist(), score_names=names)
    vectors -= vectors.mean(axis=0, dtype=np.float64)
    return movies, items, np.pad(vectors, [(0, 1), (0, 0)])


def _genome(scores_path: str, tags_path: str) -> tuple[pa.Array, list[str], np.ndarray]:
    scores = _read(scores_path, movieId=pa.int32(), tagId=pa.int32(), relevance=pa.float32())
    tags = _read(tags_path, tagId=pa.int32(), tag=pa.string())
    ids = pc.unique(scores[KEY]).sort()
    vectors = np.full((len(ids), len(tags)), np.nan, np.float32)
    columns = pc.index_in(scores["tagId"], tags["tagId"].combine_chunks())
    if not columns.null_count:
        vectors[pc.index_in(scores[KEY], ids).to_numpy(), columns.to_numpy()] = scores["relevance"]
    if not len(scores) or len(scores) != vectors.size or np.isnan(vectors).any():
        raise InputError(f"{scores_path} must give each of its movies one score for each tag of {tags_path}.")
    return ids, [f"tag {tag}" for tag in tags["tag"].to_pylist()], vectors


def _genre_flags(listing: pa.Table) -> tuple[pa.Array, list[str], np.ndarray]:
    lists = pc.split_pattern(listing["genres"].combine_chunks(), "|")
    genres = pc.unique(lists.flatten()).sort()
    vectors = np.zeros((len(listing), len(genres)), np.float32)
    vectors[pc.list_parent_indices(lists).to_numpy(), pc.index_in(lists.flatten(), genres).to_numpy()] = 1
    return listing[KEY].combine_chunks(), [f"genre {genre}" for genre in genres.to_pylist()], vectors


def _read(path: str, **types: pa.DataType) -> pa.Table:
    options = pa.csv.ConvertOptions(column_types=types, include_columns=list(types), null_values=[])
    try:
        with files.open_file(path) as file:
            return pa.csv.read_csv(file, convert_options=options)
    except (pa.ArrowInvalid, pa.ArrowKeyError) as error:
        raise InputError(f"{path} is not in the MovieLens layout: {error}") from None
