import re

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from genbags import LLPClassifier
from tests.docs.pages import follow, read_page


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::genbags.BagWarning")
def test_it_runs_and_gives_the_figures_that_it_states(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = read_page("own-model.md")
    (tmp_path / "my_model.py").write_text(re.search(r"(?s)# my_model.py.*?(?=```)", page)[0])
    names = follow(page, "config.yaml")
    features, visits = names["features"], names["visits"]
    linear = LLPClassifier(model="linear").fit(features, visits["batch"], names["counts"])
    scores = (
        names["logit"],
        linear.decision_function(features),
        pd.read_csv("scores.csv").score,
        names["boosted"],
        names["forest"].predict(features),
    )
    stated = [float(one) for one in re.findall(r"(?:AUC of|linear model) (0\.\d+)", page)]
    assert [roc_auc_score(names["bought"], one) for one in scores] == pytest.approx(stated, abs=0.01)

    first, sites = names["first"], names["encoding"]["slotted"][0]["values"]
    batch = int(pd.read_parquet("runs/own/bags.parquet").key[int(first["bag"])][0])
    assert first["positives"] == names["counts"][batch]
    read = sorted(int(sites[slot - 2]) for slot in first["ids"][:, 0].numpy())
    assert read == sorted(visits.site[visits.batch == batch])
