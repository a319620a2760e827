"""`reproduce groups`: its grades on planted people, and the public problems that it reads."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from pipelines.cli.app import app
from pipelines.reproduce import groups, surveys
from pipelines.reproduce.surveys import AMOUNTS, MANY_CLASSES, SURVEYS, TWO_CLASSES, People


def planted_people(kind):
    """A line for each person. The kind `rare` is too small to be graded."""
    random, group = np.random.default_rng(0), np.repeat(np.arange(60), 50)
    is_b = random.random(len(group)) < random.random(60)[group]
    label = random.binomial(2, np.where(is_b, 0.7, 0.2))
    labels = {
        TWO_CLASSES: 1.0 * (label > 0),
        MANY_CLASSES: np.array(list("zyx"))[label],
        AMOUNTS: 9.0 * label,
    }
    kinds = np.where(np.arange(len(group)) % 100, np.where(is_b, "b", "a"), "rare")
    return pd.DataFrame({"group": group.astype(str), "kind": kinds, "label": labels[kind]})


@pytest.mark.parametrize("kind", [TWO_CLASSES, MANY_CLASSES, AMOUNTS])
def test_each_line_stands_beside_its_own_truth(kind):
    persons = planted_people(kind)
    counted = persons.value_counts().rename("people").reset_index()
    lines = groups.estimates_and_truth(People("planted", kind, counted))
    assert set(lines["value"]) == {"a", "b"}
    for line in lines.to_dict("records"):
        labels = persons.label[persons.kind == line["value"]]
        assert line["truth"] == pytest.approx(
            (labels == line["class"] if kind == MANY_CLASSES else labels).mean()
        )
        assert abs(line["rate"] - line["truth"]) < (0.1 if kind != AMOUNTS else 1)


def test_the_grades_are_those_worked_out_by_hand():
    ends = {
        "low 90": [0.1, 0.5],
        "high 90": [0.3, 0.6],
        "low 95": 0.0,
        "high 95": 0.69,
        "low 99": 0.0,
        "high 99": 0.7,
    }
    others = {"bound_low": 0.0, "bound_high": [1, 0.65], "neighbourhood": 0.4, "from_totals": [0.9, 0.2]}
    lines = pd.DataFrame({"rate": [0.25, 0.55], "truth": [0.2, 0.7], **ends, **others})
    assert groups.grade(lines) == pytest.approx(
        {
            **{"covered at 90, %": 0.5, "covered at 95, %": 0.5, "covered at 99, %": 1},
            **{"width": 0.15, "score": 0.15 + 1, "error": 0.1, "neighbourhood's error": 0.25},
            **{"error, least informed third": 0.15, "error, best informed third": 0.05},
            "outside the bounds, %": 0.5,
        }
    )


@pytest.mark.slow
def test_each_level_holds_on_the_surveys_that_set_no_constant():
    scores = [score for survey in SURVEYS if survey.unseen for score in groups._scores(survey.read())]
    means = pd.DataFrame(scores).pivot_table("value", "data", "setting")
    every, amounts = means.loc["mean, unseen"], means[means.index.str.startswith("mean, unseen, amounts")]
    assert (every[[f"covered at {level}, %" for level in groups.LEVELS]] >= [88, 93, 97.5]).all()
    assert every["error, least informed third"] > 1.5 * every["error, best informed third"]
    assert len(amounts) == 2 and (amounts["covered at 90, %"] >= 86).all()
    assert (amounts["error"] < amounts["neighbourhood's error"]).all()


def test_a_survey_leaves_out_only_people_with_no_label():
    pupils = surveys._r_table("mlmRev/star")
    people = next(survey for survey in SURVEYS if survey.name == "reading").read()
    assert people.table["people"].sum() == pupils["read"].notna().sum()
    assert "unknown" in set(people.table["ses"])


def test_a_third_of_each_kind_of_survey_is_unseen():
    unseen = pd.Series([survey.unseen for survey in SURVEYS], [survey.kind for survey in SURVEYS])
    assert unseen.groupby(level=0).mean().between(0.3, 0.6).all()
    assert unseen.sum() == 30


def test_the_command_needs_no_data_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(groups, "SURVEYS", [survey for survey in SURVEYS if survey.name == "churn"])
    arguments = ["reproduce", "groups", "--jobs", "1", "--out", str(tmp_path / "table.csv")]
    assert "mean, seen, two classes" in CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
    table = pd.read_csv(tmp_path / "table.csv").set_index(["data", "setting"]).ours.unstack()
    assert table.loc["churn"].equals(table.loc["mean, seen"])
    assert table.loc["churn", "outside the bounds, %"] == 0 < table.loc["churn", "width"]


def test_areas_have_their_published_rates(shared_data):
    tables = {people.name: people.table for people in surveys.read_areas(shared_data)}
    black = tables["North Carolina's Democrats"].query("kind == 'black'")
    assert np.average(black.label, weights=black.people) == pytest.approx(0.895, abs=0.0005)
