"""The movies of a MovieLens folder, as a side table of genres and of the tag genome."""

from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from llp_core.encoding.columns import Columns, Text
from llp_core.errors import InputError
from pipelines.config.schema import RowSettings
from pipelines.config.sections import SideTable, Table
from pipelines.sources.side_tables import Join, SideLines
from pipelines.sources.source import InputFile, list_files
from pipelines.storage import files

_LISTINGS = {"dat": "movies.dat", "data": "u.item"}
"""The list of movies in 1M and 100k, by the ending of the ratings."""
_GENRES_OF_100K = (
    *("unknown", "Action", "Adventure", "Animation", "Children's", "Comedy", "Crime", "Documentary", "Drama"),
    *(
        "Fantasy",
        "Film-Noir",
        "Horror",
        "Musical",
        "Mystery",
        "Romance",
        "Sci-Fi",
        "Thriller",
        "War",
        "Western",
    ),
)
_KEY = "movieId"


def preset(config: RowSettings, trains: bool) -> list[Join]:
    if config.data.format != "movielens":
        return []
    vector = ("*",) if config.features.item else ()
    table = SideTable(path="movies.csv", keys=(_KEY,), joined=("genres",), vector=vector)
    return [Movies("data.format", table, trains, config.data)]


class Movies(Join):
    """The table of movies, which lies beside the ratings.

    As in the paper, training leaves out the movies that have no vector.
    """

    leaves_out = True

    def files(self) -> list[InputFile]:
        """The list of movies, then the genome's two files if they are there and wanted."""
        folder, _, ratings = list_files(self.rows, "data")[0].path.rpartition("/")
        listing = _LISTINGS.get(ratings.removesuffix(".gz").rpartition(".")[2], "movies.csv")
        paths = [files.join(folder, name) for name in (listing, "genome-scores.csv", "genome-tags.csv")]
        paths = paths if self.trains and self.rows.genome and files.exists(paths[1]) else paths[:1]
        for path in paths:
            if not files.exists(path):
                raise InputError(f"data.path: a MovieLens folder needs {path}.")
        return list_files(Table(path=paths), "data")

    def check(self) -> None:
        self.files()

    def read(self, features: bool) -> SideLines:
        movies, *genome = (file.path for file in self.files())
        listing = _listing(movies)
        ids, genres = listing[_KEY].combine_chunks(), listing["genres"].combine_chunks()
        vectors: dict[str, np.ndarray] = {}
        if features and self.table.vector:
            ids, vectors = _genome(*genome) if genome else (ids, _genre_flags(genres))
        elif genome:
            ids = pc.unique(_read(genome[0], movieId=pa.int32())[_KEY])
        genres = genres.take(pc.index_in(ids, listing[_KEY].combine_chunks())).fill_null("")
        columns = Columns(len(ids), {"genres": Text.of(genres)}, vectors)
        return SideLines(
            ids.cast(pa.string()), columns, self.table.model_copy(update={"vector": tuple(vectors)})
        )


def _listing(path: str) -> pa.Table:
    """Each movie's id, and its genres between bars."""
    if path.endswith(".csv"):
        return _read(path, movieId=pa.int32(), genres=pa.string())
    is_1m = path.endswith(".dat")
    genres = r".*::(?P<genres>.*)" if is_1m else r".*?(?P<genres>(?:\|[01]){19})"
    lines = pa.array(files.read(path).strip().splitlines(), pa.binary())  # the titles are in Latin-1
    parts = pc.extract_regex(lines, rf"^(?P<id>\d{{1,9}})[:|]{genres}$")
    for line in np.flatnonzero(parts.is_null())[:1]:
        raise InputError(f"{path} line {line + 1} is not in the MovieLens layout.")
    ids, written = (part.cast(pa.string()) for part in parts.flatten())
    if not is_1m:
        named = ("|".join(compress(_GENRES_OF_100K, map(int, flags[1::2]))) for flags in written.to_pylist())
        written = pa.array(named, pa.string())
    return pa.table({_KEY: ids.cast(pa.int32()), "genres": written})


def _genome(scores_path: str, tags_path: str) -> tuple[pa.Array, dict[str, np.ndarray]]:
    scores = _read(scores_path, movieId=pa.int32(), tagId=pa.int32(), relevance=pa.float32())
    tags = _read(tags_path, tagId=pa.int32(), tag=pa.string())
    ids = pc.unique(scores[_KEY]).sort()
    vectors = np.full((len(tags), len(ids)), np.nan, np.float32)
    tag = pc.index_in(scores["tagId"], tags["tagId"].combine_chunks())
    if not tag.null_count:
        vectors[tag.to_numpy(), pc.index_in(scores[_KEY], ids).to_numpy()] = scores["relevance"]
    by_tag = {f"tag {name}": vector for name, vector in zip(tags["tag"].to_pylist(), vectors, strict=True)}
    if not len(scores) or len(scores) != len(by_tag) * len(ids) or np.isnan(vectors).any():
        raise InputError(f"{scores_path} must give each of its movies one score for each tag of {tags_path}.")
    return ids, by_tag


def _genre_flags(genres: pa.Array) -> dict[str, np.ndarray]:
    lists = pc.split_pattern(genres, "|")
    names = pc.unique(lists.flatten()).sort()
    flags = np.zeros((len(names), len(genres)), np.float32)
    flags[pc.index_in(lists.flatten(), names).to_numpy(), pc.list_parent_indices(lists).to_numpy()] = 1
    return {f"genre {name}": flag for name, flag in zip(names.to_pylist(), flags, strict=True)}


def _read(path: str, **types: pa.DataType) -> pa.Table:
    options = pa.csv.ConvertOptions(column_types=types, include_columns=list(types), null_values=[])
    try:
        with files.open_file(path) as file:
            return pa.csv.read_csv(file, convert_options=options)
    except (pa.ArrowInvalid, pa.ArrowKeyError) as error:
        raise InputError(f"{path} is not in the MovieLens layout: {error}") from None
