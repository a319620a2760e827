import re

import pytest

from tests.docs.pages import follow, read_page

# Tests download no model. A random projection of the words' counts has the shape of its embeddings.
STAND_IN = """
from sklearn.feature_extraction.text import CountVectorizer

counts = CountVectorizer().fit_transform(reviews.review)
embeddings = (counts @ np.random.default_rng(0).normal(size=(counts.shape[1], 384))).astype("float32")
"""


@pytest.mark.slow
def test_it_runs_and_gives_the_figures_that_it_states(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, replaced = re.subn(r"(?s)from sentence_transformers .*?(?=```)", STAND_IN, read_page("text.md"))
    names = follow(page)
    assert replaced == 1 and names["by_meaning"].kinds_ == {"embedding": "vectors"}
    assert f"within 0.03 of the best possible, {names['best_auc']:.2f}." in page
    assert min(names["auc"], names["embedding_auc"]) > names["best_auc"] - 0.03
    assert names["complaint"] > 0.5 > 0.1 > names["praise"]
