import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, special
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import roc_auc_score

from llp_core import BagKFold, BagWarning, InputError, LLPClassifier, SGDBagClassifier
from llp_core.estimators.columns import TableEncoder
from tests.folders import ROOT

pytestmark = pytest.mark.filterwarnings("ignore::llp_core.BagWarning")

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.normal(size=(3000, 3)) * [1, 100, 0.01] + [0, 500, 0]
TRUTH = special.expit((ROWS - [0, 500, 0]) @ [1.5, -0.01, 0] - 1)
LABELS = RANDOM.random(3000) < TRUTH
BAGS = np.arange(3000) // 6
COUNTS = np.bincount(BAGS, LABELS)
LOSSES = ("joint", "count", "bag_kl", "bag_l2", "bag_l1", "easy_llp", "centred_square", "random_l2")
ESTIMATORS = [
    LLPClassifier(),
    *(LLPClassifier(method, numeric="scaled") for method in LOSSES),
    LLPClassifier("genbags_l1", numeric="scaled", weights_matrix=np.ones((1, 1))),
    LLPClassifier("genbags", numeric="scaled"),
    LLPClassifier(hidden=(8,), numeric="scaled"),
    SGDBagClassifier("bag_l2", learning_rate=1e-3, steps=300),
    *(
        SGDBagClassifier(weights_matrix=np.ones((1, 1)), weights=weights, learning_rate=1e-3, steps=300)
        for weights in ("gaussian", "decomposition", "exact")
    ),
]


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_every_estimator_learns_repeatably_and_clones(estimator):
    with pytest.raises(NotFittedError):
        estimator.predict(ROWS)
    first, second = (clone(estimator).fit(ROWS, BAGS, COUNTS).predict_proba(ROWS) for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert first.sum(axis=1) == pytest.approx(1)
    assert np.abs(first[:, 1] - TRUTH).mean() < 0.07


@pytest.mark.parametrize("numeric", ["scaled", "buckets"])
def test_every_container_gives_the_same_model(numeric):
    def scores(rows, bags, counts):
        return LLPClassifier("bag_kl", numeric=numeric).fit(rows, bags, counts).predict_proba(rows)

    expected = scores(ROWS, BAGS, COUNTS)
    names = np.char.add("bag ", BAGS.astype(str))
    by_name = pd.Series(LABELS).groupby(names).sum().sample(frac=1, random_state=0)
    matrix = sparse.coo_matrix((np.ones(3000), (BAGS, np.arange(3000))))
    assert scores(pd.DataFrame(ROWS), names, by_name) == pytest.approx(expected, abs=1e-6)
    assert scores(sparse.csr_matrix(ROWS), matrix, np.c_[6 - COUNTS, COUNTS]) == pytest.approx(expected)
    assert scores(ROWS.tolist(), BAGS.tolist(), dict(enumerate(COUNTS))) == pytest.approx(expected)


def test_text_missing_values_and_named_classes():
    colour = RANDOM.choice(["red", "green", None], 3000)
    frame = pd.DataFrame({"colour": colour, "size": np.where(LABELS, np.nan, ROWS[:, 2])})
    kind = np.where(LABELS, "gap", np.where(colour == "red", "warm", "cold"))
    model = LLPClassifier().fit(frame, BAGS, pd.crosstab(BAGS, kind))
    assert (model.predict(frame[["size", "colour"]]) == kind).all()
    assert model.predict(pd.DataFrame({"colour": ["unseen"], "size": [np.nan]})) == ["gap"]
    with pytest.raises(InputError, match=r"lacks the columns \['size'\]"):
        model.predict(frame[["colour"]])


def test_buckets_and_networks_learn_what_a_line_cannot():
    for labels, model in (
        (np.abs(ROWS[:, 0]) > 1, LLPClassifier()),
        (ROWS[:, 0] * ROWS[:, 2] > 0, LLPClassifier(hidden=(16,), numeric="scaled")),
    ):
        assert (
            roc_auc_score(labels, model.fit(ROWS, BAGS, np.bincount(BAGS, labels)).decision_function(ROWS))
            > 0.95
        )


def test_a_wild_value_does_not_hide_its_column():
    rows = ROWS.copy()
    rows[0, 0] = 999_999
    for container in (np.asarray, sparse.csr_array):
        model = LLPClassifier().fit(container(rows), BAGS, COUNTS)
        assert roc_auc_score(LABELS, model.decision_function(ROWS)) > roc_auc_score(LABELS, TRUTH) - 0.01


def test_ranges_remove_the_bias_of_dropping_hidden_counts():
    hidden = (COUNTS >= 1) & (COUNTS <= 2)
    ranges = LLPClassifier().fit(ROWS, BAGS, np.where(hidden, 1, COUNTS), upper=np.where(hidden, 2, COUNTS))
    assert ranges.predict_proba(ROWS)[:, 1].mean() == pytest.approx(LABELS.mean(), rel=0.05)
    dropped = LLPClassifier().fit(ROWS, np.where(hidden[BAGS], np.nan, BAGS), COUNTS[~hidden])
    assert dropped.predict_proba(ROWS)[:, 1].mean() != pytest.approx(LABELS.mean(), rel=0.05)


@pytest.mark.parametrize("kind", ["noise", "laplace"])
def test_stated_noise_keeps_bad_counts_from_spoiling_good_ones(kind):
    scale = np.where(np.arange(500) % 2, 20.0, 0)
    noisy = COUNTS + np.random.default_rng(1).laplace(0, scale)
    model = LLPClassifier("joint", penalty=1, numeric="scaled").fit(ROWS, BAGS, noisy, **{kind: scale})
    assert np.abs(model.predict_proba(ROWS)[:, 1] - TRUTH).mean() < 0.05


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"counts": np.r_[[7] * 150, COUNTS[150:]]}, "count 7 exceeds the 6 rows.*`sizes`"),
        ({"counts": COUNTS / 6}, "look like proportions"),
        ({"counts": np.c_[COUNTS, COUNTS]}, "over all classes is not size 6"),
        ({"counts": 6 * np.eye(500)}, "500 classes; the limit is 200"),
        ({"counts": COUNTS[1:]}, "there are 500 bags"),
        ({"counts": np.r_[COUNTS[1:], np.nan]}, "not finite for bag 499.*upper"),
        ({"counts": pd.Series(COUNTS, np.arange(500).astype(str))}, "no entry for bag 0"),
        ({"upper": COUNTS - 1}, "above its `upper`"),
        ({"noise": -1}, "noise must be 0 or more"),
        ({"bags": BAGS[1:]}, "X has 3000 rows"),
        ({"bags": 2 * sparse.eye_array(3000)}, "bags holds 2"),
        ({"X": np.where(ROWS > 700, np.inf, ROWS)}, "no finite number"),
        ({"X": ROWS[:, 0]}, "X has shape"),
    ],
)
def test_bad_input_is_explained(change, message):
    with pytest.raises(InputError, match=message):
        LLPClassifier().fit(**{"X": ROWS, "bags": BAGS, "counts": COUNTS} | change)


@pytest.mark.parametrize(
    "settings",
    [{"method": "jiont"}, {"penalty": -1}, {"hidden": (0,)}, {"numeric": "binned"}, {"method": "supervised"}],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        LLPClassifier(**settings).fit(ROWS, BAGS, COUNTS)


@pytest.mark.parametrize("counts", [[0, 0], [2, 2], [1], [0, 2]])
@pytest.mark.parametrize("settings", [{}, {"hidden": (2,)}, {"method": "bag_kl"}, {"penalty": 0}])
def test_tiny_and_one_sided_problems_give_the_overall_rate(counts, settings):
    rows = np.ones((2 * len(counts), 1))
    model = LLPClassifier(**settings).fit(rows, np.arange(len(rows)) // 2, counts)
    assert model.predict_proba(rows)[:, 1] == pytest.approx(np.mean(counts) / 2, abs=0.01)


def test_few_bags_raise_a_warning():
    with pytest.warns(BagWarning, match="only 10 training bags"):
        LLPClassifier().fit(ROWS[:60], BAGS[:60], COUNTS[:10])


@given(st.lists(st.sampled_from([0.0, 0.0, 1.0, -2.5, 7.0, 1e9, np.nan]), min_size=2, max_size=60))
def test_buckets_keep_the_order_of_numbers(values):
    column = np.array(values)[:, None]
    columns = TableEncoder.fit(column)
    design = sparse.csr_array(columns.transform(column)).toarray()
    assert np.isfinite(design).all()
    assert design.shape[1] == len(columns.encoding.sources)
    for start, stop in columns.encoding.ordered:
        known = np.argsort(values)[: np.isfinite(values).sum()]
        assert (design[:, start:stop].sum(axis=1) == np.isfinite(values)).all()
        assert (np.diff(design[known, start:stop].argmax(axis=1)) >= 0).all()


def test_the_splitter_keeps_bags_whole():
    folds = list(BagKFold(4).split(ROWS, groups=BAGS))
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(3000))
    for (training, test), (_, test_bags) in zip(folds, BagKFold(4).split_bags(500), strict=True):
        assert set(BAGS[test]) == set(test_bags)
        assert not set(BAGS[training]) & set(test_bags)


def test_the_manual_runs():
    names = {}
    manual = (ROOT / "docs" / "python-api.md").read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)), names)
    assert np.abs(names["risk"] - names["rows"]["age"] / 100).mean() < 0.05
