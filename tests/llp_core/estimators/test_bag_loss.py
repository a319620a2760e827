import lightgbm
import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import optimize, sparse, special, stats

from llp_core import BagLoss, BagWarning, InputError, LLPClassifier, Report
from llp_core.methods import METHODS

W = np.array([[2.0, -1.0], [-1.0, 1.0]])
pytestmark = pytest.mark.filterwarnings("ignore::llp_core.errors.BagWarning")


def a_loss(method, label, flaw, seed, rows=48):
    """Two overlapping reports, or a bag for each row where the method needs labels."""
    random = np.random.default_rng(seed)
    bags, groupings = sparse.eye_array(rows, format="csr"), None
    if not METHODS[method].needs_row_labels:
        ids = np.r_[random.permutation(rows) % 5, 5 + random.permutation(rows) % 4]
        bags = sparse.csr_array((np.ones(2 * rows), (ids, np.tile(np.arange(rows), 2))))
        groupings = 1 * (np.arange(9) > 4)
    weights = random.uniform(1, 3, rows) if flaw == "weights" else np.ones(rows)
    labels, level, scale = {
        "binary": (random.integers(2, size=rows), 0, 1),
        "three": (np.eye(3)[random.integers(3, size=rows)], 0, 1),
        "identity": (random.normal(500, 100, rows), 500, 50),
        "log": (40 * random.poisson(2, rows), 4, 0.5),
    }[label]
    totals = bags @ (labels.T * weights).T
    hidden = ((np.arange(len(totals)) % 2) * np.ones_like(totals).T).T
    others = {
        "exact": {},
        "weights": {"sample_weight": weights},
        "noise": {"noise": 1.5},
        "laplace": {"laplace": 1.0},
        "hidden": {"upper": totals + hidden},
    }[flaw]
    totals = np.maximum(totals - hidden, 0) if flaw == "hidden" else totals
    link = label if label in ("identity", "log") else None
    matrix = {"weights_matrix": W, "residuals": ("raw", "scaled")[seed % 2]}
    loss = BagLoss(bags, totals, method, link=link, groupings=groupings, **matrix, **others)
    return loss, level + scale * random.normal(size=labels.shape), scale * random.normal(size=labels.shape)


@pytest.mark.parametrize("method", list(METHODS))
@settings(max_examples=12)
@given(
    st.sampled_from(["binary", "three", "identity", "log"]),
    st.sampled_from(["exact", "weights", "noise", "laplace", "hidden"]),
    st.integers(0, 1000),
)
def test_the_gradient_matches_finite_differences(method, label, flaw, seed):
    assume(METHODS[method].takes_amounts or label in ("binary", "three"))
    assume(not METHODS[method].needs_row_labels or flaw in ("exact", "weights"))
    loss, logits, direction = a_loss(method, label, flaw, seed)
    gradient, step = loss(logits)[1], 1e-4 * direction
    change = (loss(logits + step)[0] - loss(logits - step)[0]) / 2
    assert np.sum(gradient * step) == pytest.approx(change, abs=1e-3 * np.linalg.norm(gradient * step))
    same, curvature = loss.objective(logits, None)
    np.testing.assert_allclose(same, gradient, atol=1e-4 * np.abs(gradient).max())
    assert curvature.shape == logits.shape and curvature.min() > 0


def test_the_count_likelihood_is_the_poisson_binomial():
    logits = np.random.default_rng(0).normal(size=9)
    value, _ = BagLoss(np.arange(9) // 5, [2, 3], "count")(logits)
    chances = special.expit(logits)
    expected = stats.poisson_binom.logpmf(2, chances[:5]) + stats.poisson_binom.logpmf(3, chances[5:])
    assert value == pytest.approx(-expected, abs=1e-6)


@pytest.mark.parametrize("unit", [1e-3, 1, 1e5])
def test_an_amount_has_the_derivatives_of_squared_error_in_any_unit(unit):
    random = np.random.default_rng(0)
    amounts, logits = unit * random.normal(size=(2, 50))
    gradient, curvature = BagLoss(np.arange(50), totals=amounts).objective(logits)
    np.testing.assert_allclose(gradient, logits - amounts, rtol=1e-3)
    np.testing.assert_allclose(curvature, 1)


def test_minimising_it_gives_the_estimators_model():
    random = np.random.default_rng(0)
    rows = random.normal(size=(3000, 2))
    bags = np.argsort(np.argsort(rows @ [1, 1] + random.normal(size=3000))) // 10
    counts = np.bincount(bags, random.random(3000) < special.expit(rows @ [1.5, -1]))
    loss = BagLoss(bags, counts, noise=0.5)

    def penalised(point):
        value, gradient = loss(rows @ point[:2] + point[2])
        return value + point[:2] @ point[:2] / 2, np.r_[gradient @ rows + point[:2], gradient.sum()]

    model = LLPClassifier("joint", penalty=1, numeric="raw").fit(rows, bags, counts, noise=0.5)
    found = optimize.minimize(penalised, np.zeros(3), jac=True).x
    np.testing.assert_allclose(found[:2] * model.summary_["calibration"]["slope"], model.coef_, atol=0.01)


def test_every_form_of_totals_gives_one_loss():
    keys = pd.DataFrame({"town": [*"bbaaacc", None]}, index=np.arange(8)[::-1])
    report, logits = pd.DataFrame({"town": list("cab"), "ill": [0, 2, 1]}), np.linspace(-1, 1, 8)
    by_town = report.set_index("town").ill
    forms = (
        BagLoss(keys.town, by_town),
        BagLoss(keys.town.to_numpy(), [2, 1, 0]),
        BagLoss(keys.town, proportions={"a": 2 / 3, "b": 0.5, "c": 0}),
        BagLoss(keys, reports=Report(report, count="ill")),
        BagLoss(keys.town, pd.DataFrame({"well": [1, 1, 2], "ill": [2, 1, 0]}, list("abc"))),
    )
    value, gradient = forms[0](logits)
    assert gradient[-1] == 0  # that row is in no bag
    for loss in forms[1:]:
        assert loss(logits)[0] == pytest.approx(value)
        np.testing.assert_allclose(loss(logits[:, None])[1][:, 0], gradient, atol=1e-6)


def test_lightgbm_learns_three_classes_from_it():
    random = np.random.default_rng(0)
    rows, bags = random.normal(size=(6000, 2)), np.arange(6000) // 6
    labels = np.digitize(np.hypot(*rows.T), [0.9, 1.5])
    loss = BagLoss(bags, pd.crosstab(bags, labels))
    parameters = {"objective": loss.objective, "num_class": 3, "learning_rate": 0.5, "verbose": -1}
    trees = lightgbm.train(parameters, lightgbm.Dataset(rows), 30)
    assert np.mean(loss.classes_[trees.predict(rows).argmax(axis=1)] == labels) > 0.9


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: BagLoss([0, 0, 1], [1, 0])(np.zeros((3, 2))), r"shape \(3, 2\).*must be \(3,\)"),
        (lambda: BagLoss([0, 0, 1], [1, 0])([0, np.nan, 0]), "NaN"),
        (lambda: BagLoss([0, 0, 1], [1, 0], "genbags"), "needs W"),
        (lambda: BagLoss([0, 0, 1], [1, 0], "jiont"), "method is 'jiont'"),
        (lambda: BagLoss([0, 0, 1], [1, 0], "supervised"), "needs row labels"),
        (lambda: BagLoss([0, 0, 1], totals=[1, 0], method="bag_kl"), "is for classes"),
        (lambda: BagLoss([0, 0, 1], [1, 0], totals=[1, 0]), "only one of counts and totals"),
        (lambda: BagLoss(None, [1, 0]), "needs `bags`"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(InputError, match=message):
        make()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"upper": [2, 0], "method": "bag_l2"}, "hidden totals"), ({"sizes": [20, 10]}, "a sample")],
)
def test_it_says_when_it_needs_an_earlier_models_logits(arguments, message, recwarn):
    with pytest.warns(BagWarning, match=message):
        BagLoss([0, 0, 0, 1, 1], [0, 0], **arguments)
    BagLoss([0, 0, 0, 1, 1], [0, 0], near=np.arange(5.0), **arguments)
    assert not [one for one in recwarn if "near" in str(one.message)]
