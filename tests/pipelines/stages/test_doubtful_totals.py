"""Survey weights, hidden revenue and overwhelming noise, against planted truth."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from genbags import BagWarning, InputError, LLPClassifier, LLPRegressor, Report
from pipelines.config.load import check_config
from pipelines.retraining.retrain import retrain
from pipelines.runs.summary import summarise
from tests.llp_core.groups import FEATURES, groups, starred
from tests.pipelines.running import bag_frame, prepared_from, saved

pytestmark = pytest.mark.filterwarnings("ignore::llp_core.BagWarning")


def config_of(folder, rows, report, data=(), **settings):
    report = {"path": str(saved(report, folder / "report.csv")), "count": "hits", **settings}
    raw = {
        "data": {"path": str(saved(rows, folder / "rows.csv")), **dict(data)},
        "features": {"categorical": FEATURES},
        "bags": [{"keys": ["group"], "report": report}],
    }
    return check_config(raw, "config", [])


@pytest.fixture(scope="module")
def survey():
    """Eight of each group's 200 rows, with the whole groups' counts."""
    random = np.random.default_rng(0)
    rows, effects = groups(random, [200] * 500, 3)
    counts = np.bincount(rows.group, random.random(len(rows)) < expit(effects - 1))
    held = np.arange(len(rows)) % 200 < 8
    return rows[held].reset_index(drop=True), effects[held], counts


@pytest.mark.parametrize(
    ("weights", "sampled", "is_survey", "says_so"),
    [
        ([25], None, True, True),
        ([25], False, False, False),
        ([20, 30], True, True, False),
        ([20, 30], None, False, False),
    ],
)
def test_weights_are_a_surveys_where_they_are_level_or_said_to_be(
    survey, tmp_path, weights, sampled, is_survey, says_so
):
    rows, effects, counts = survey
    rows = rows.assign(weight=np.resize(weights, len(rows)))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = LLPClassifier(features=FEATURES).fit(
            rows, rows.group, counts, sample_weight="weight", sampled=sampled
        )
    assert any("taken as a survey's" in str(one.message) for one in caught) == says_so
    slope = np.polyfit(effects, model.decision_function(rows), 1)[0]
    assert 0.8 < slope < 1.2 if is_survey else slope < 0.5

    report = pd.DataFrame({"group": range(len(counts)), "hits": counts})
    prepared = prepared_from(
        config_of(tmp_path, rows, report, {"weight": "weight", "sampled": sampled}), tmp_path / "run"
    )
    assert any("data.sampled to false" in text for text in prepared.summary["warnings"]) == says_so
    effective_rows = np.mean(weights) ** 2 / np.mean(np.square(weights)) * 8
    assert np.mean(bag_frame(prepared).get("held", 1)) == pytest.approx(
        effective_rows / 200 if is_survey else 1
    )


def test_sampled_needs_weights(survey):
    rows, _, counts = survey
    with pytest.raises(InputError, match="sampled is about sample_weight"):
        LLPClassifier(features=FEATURES).fit(rows, rows.group, counts, sampled=True)


@pytest.mark.parametrize("link", ["identity", "log"])
@pytest.mark.parametrize("shape", [1, 4])
def test_mostly_hidden_revenue_adds_up_to_the_truth(link, shape):
    random = np.random.default_rng(shape)
    rows, effects = groups(random, [50] * 600, 0.5)
    spend = random.gamma(shape * random.poisson(np.exp(effects - 5.1)), 40 / shape)
    totals = np.bincount(rows.group, spend)
    report = Report(starred({"spend": totals}, 25), total="spend", hidden_below=25)
    predicted = LLPRegressor(features=FEATURES, link=link).fit(rows, reports=report).predict(rows).sum()
    assert np.mean(totals < 25) > 0.7
    assert totals[totals >= 25].sum() < predicted < 1.1 * spend.sum()


def test_a_rate_that_the_noise_hides_is_said_first_and_rejected(tmp_path):
    random = np.random.default_rng(0)
    rows, effects = groups(random, [20] * 300)
    counts = np.bincount(rows.group, random.random(len(rows)) < expit(effects - 4.5)) + random.normal(
        0, 20, 300
    )
    report = pd.DataFrame({"group": range(300), "hits": counts.round()})
    with pytest.warns(BagWarning) as caught:
        LLPClassifier(features=FEATURES).fit(rows, reports=Report(report, count="hits", noise=20))
    assert "cannot tell even the overall rate" in str(caught[0].message)

    config = config_of(tmp_path, rows, report, noise={"gaussian": 20})
    (tmp_path / "rows.csv").rename(tmp_path / "rows-2026-01-01.csv")
    config = config.replace("data", path=str(tmp_path / "rows-{window:%Y-%m-%d}.csv"))
    assert retrain(config, tmp_path / "registry", "2026-01-01").attempt.outcome == "rejected"
    window = tmp_path / "registry/windows/2026-01-01"
    first = json.loads((window / "gate.json").read_text())["checks"][0]
    assert (first["name"], first["passed"]) == ("the rate is known", False)
    assert "cannot tell even the overall rate" in summarise(str(window)).strip().splitlines()[0]
