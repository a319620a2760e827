"""Words, items and vectors, against answers that are worked out by hand or by scikit-learn."""

import json
import unicodedata

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer

from llp_core.encoding.columns import Columns
from llp_core.encoding.encoders import WIDE_NORM
from llp_core.encoding.fitting import fit_tokens
from llp_core.encoding.list_cells import parse_lists, parse_vectors
from llp_core.encoding.parsing import as_strings, parse_numbers
from llp_core.encoding.policy import token_counts
from llp_core.encoding.time_parts import derive
from llp_core.encoding.times import TimePart
from llp_core.encoding.words import parse_words


def cells_of(parsed):
    return [set(cell) for cell in parsed.value.to_arrow(dictionaries=False).to_pylist()]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("It's 5'8\", so-so\r\n", "it s 5 8 so"),
        ("STRASSE Straße ΟΔΟΣ οδος", "strasse οδοσ"),
        ("cafe\u0301 caf\u00e9 \uff23\uff21\uff26\u00c9", "café"),
        ("soft\u00adware\u00a0love❤\ufe0f👍", "software love ❤ 👍"),
        ("iPhone手机很好。", "iphone 手 机 很 好 手机 机很 很好"),
        ("がっこう", "が っ こ う がっ っこ こう"),
        ("अच्छा है، جيد 좋아요", "अच्छा है جيد 좋아요"),
        (" N/A ", ""),
    ],
)
def test_the_words_of_a_text(text, words):
    assert cells_of(parse_words(pa.array([text]))) == [set(unicodedata.normalize("NFD", words).split())]


@given(st.lists(st.none() | st.text()), st.integers(0, 5))
def test_a_rows_words_do_not_depend_on_the_other_rows(texts, first):
    alone = [cells_of(parse_words(pa.array([text], pa.string())))[0] for text in texts]
    assert cells_of(parse_words(pa.array(texts, pa.large_string())[first:])) == alone[first:]


def test_words_are_weighted_as_by_tf_idf_and_rare_ones_are_left_out():
    random = np.random.default_rng(0)
    texts = [" ".join(f"w{word}" for word in random.zipf(1.3, 12)) + " w1" for _ in range(200)] + [
        "",
        "unique",
    ]
    words = parse_words(pa.array(texts)).value
    counts = token_counts(words, None)
    encoder = fit_tokens("text", "x", counts.filter(counts["rows"].to_numpy() >= 5), 10_000)
    ours = encoder.encode(Columns(len(texts), {}, {}, {"x": words})).toarray()
    theirs = TfidfVectorizer(binary=True, smooth_idf=False, min_df=5)
    np.testing.assert_allclose(ours[:, 2:], WIDE_NORM * theirs.fit_transform(texts).toarray(), atol=2e-3)
    assert encoder.values == list(theirs.get_feature_names_out())
    assert ours[-3:, :2].tolist() == [[0, 0], [1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("cell", "items"),
    [
        ("Matrix, The | Up|Up||", {"Matrix, The", "Up"}),
        ("red; dark blue", {"red", "dark blue"}),
        ("red, 007", {"red", "007"}),
        ('{Children\'s,"a, b",NULL}', {"Children's", "a, b"}),
        ("[Sci Fi, Drama]", {"Sci Fi", "Drama"}),
        ("[ 1.  20.\n 3.]", {"1", "20", "3"}),
        ("['a', None, 'None left']", {"a", "None left"}),
        ("[REC]|[REC] 2", {"[REC]", "[REC] 2"}),
        ("(no genres listed)", {"(no genres listed)"}),
        ("[]", set()),
    ],
)
def test_the_items_of_a_cell_of_text(cell, items):
    assert cells_of(parse_lists(pa.array([cell]))) == [items]


@given(st.lists(st.lists(st.text("ab ,|;'\"[]{}é戦😀/")), min_size=1), st.sampled_from([json.dumps, repr]))
def test_a_list_that_is_printed_has_the_items_of_the_list(lists, printed):
    column = pa.array(lists, pa.list_(pa.string()))
    assert cells_of(parse_lists(pa.array(map(printed, lists)))) == cells_of(parse_lists(column))
    assert cells_of(parse_lists(as_strings(column))) == cells_of(parse_lists(column))


def test_vectors_as_people_write_them():
    cells = ["[1.5, -2]", "1.5 -2", "{1.5,-2e0}", "1,5;-2,0", "[1.5, null]", "NA", "[1.5, ...]", "[1, 2, 3]"]
    parsed = parse_vectors(pa.array(cells), 2)
    np.testing.assert_array_equal(parsed.value[:6], [[1.5, -2]] * 4 + [[1.5, np.nan], [np.nan] * 2])
    assert [np.flatnonzero(rows).tolist() for rows in parsed.unreadable.values()] == [[7], [6]]


@pytest.mark.parametrize("decimal", [".", ",", None])
def test_a_duration_is_its_seconds(decimal):
    written = pa.array(["0 days 00:00:01.234000", "-1 days +23:00:00", "2 days, 0:00:00", "3 days", None])
    parsed = parse_numbers(written, decimal, "data")
    np.testing.assert_array_equal(parsed.value, [1.234, -3600, 172_800, np.nan, np.nan])
    assert parsed.unreadable["is not a number"].tolist() == [False] * 3 + [True, False]


def test_packed_times_are_read_as_such_or_refused():
    hours = pa.array([2026030214, 2026030300, 2026123123])
    assert "unit: packed" in next(iter(derive(hours, TimePart("t", "hour"), None, "data").unreadable))
    written = pa.array(["2026030214", "202603021559", "20260302235901", "20260302", "", "1772460000"])
    parsed = derive(written, TimePart("t", "hour", unit="packed"), None, "data")
    assert parsed.value.strings().to_pylist()[:5] == ["14", "15", "23", "0", ""]
    assert np.flatnonzero(next(iter(parsed.unreadable.values()))).tolist() == [5]
