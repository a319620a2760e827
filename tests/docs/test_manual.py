"""The manual says what the code does."""

import json
import re
import tomllib
from pathlib import Path

import pandas as pd
import pytest

from tests.docs.pages import ROOT, follow, read_page


@pytest.mark.parametrize("package", ["llp_core", "pipelines"])
def test_the_diagram_shows_the_layers_that_the_linter_enforces(package):
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    (layers,) = (one["layers"] for one in contracts if one.get("containers") == [package])
    drawn = re.search(rf"subgraph {package}\n(.*?)\n *end\n", read_page("architecture.md"), re.DOTALL)[1]
    boxes = [re.search(r'\["(.*)"\]', box)[1] for box in drawn.split("-->")]
    assert boxes == [layer.replace(" |", ",").replace("__main__", "main") for layer in layers]


def test_links_to_a_section_find_its_heading():
    broken = []
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for name, section in re.findall(r"\]\(([\w./-]*)#([^)]+)\)", page.read_text(encoding="utf-8")):
            text = (page.parent / name if name else page).read_text(encoding="utf-8")
            headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
            if section not in {re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings}:
                broken.append(f"{page.name}: {name}#{section}")
    assert broken == []


@pytest.mark.slow
def test_the_tutorial_runs_and_gives_the_figures_that_it_states(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = follow(read_page("tutorial.md"))
    assert names["best_auc"] == pytest.approx(0.80, abs=0.005)
    assert names["auc"] > names["best_auc"] - 0.01
    assert names["mean_error"] < 0.025
    metrics = json.loads(Path("runs/shop/metrics.json").read_text())
    assert metrics["held_out_bags"]["skill"] == pytest.approx(0.85, abs=0.03)
    assert pd.read_csv("scores.csv").visit_id.equals(pd.read_csv("new_visits.csv").visit_id)


def assert_shows(page, *tables):
    """Each of the page's tables has figures of one of these, in turn."""
    for shown, table in zip(re.findall(r"(?m)(?:^\|.*\n)+", page), tables, strict=True):
        header, _, *lines = (
            [cell.strip(" `") for cell in line.split("|")[1:-1]] for line in shown.splitlines()
        )
        keys = header[: 1 + ("class" in header)]
        for line in lines:
            (found,) = table[(table[keys] == line[: len(keys)]).all(axis=1)][header[len(keys) :]].to_numpy()
            figures = line[len(keys) :]
            assert figures == [
                f"{value:.{len(text.partition('.')[2])}f}" for value, text in zip(found, figures, strict=True)
            ]


@pytest.mark.slow
def test_the_tutorial_on_elections(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    truth = follow(page := read_page("elections.md"), "known.yaml")["truth"]
    tables = [pd.read_csv(f"{name}.csv") for name in ("turnout", "gap", "doubted", "narrowed")]
    gaps = pd.concat(table.query("age == 'young' and `class` == 'Ash'") for table in tables[1:])
    assert gaps.difference_low.max() < truth[0] - truth[2] < gaps.difference_high.min()
    assert f"The planted gap is {truth[0] - truth[2]:.2f}." in page and Path("gap.pdf").exists()
    assert_shows(page, *tables)


@pytest.mark.slow
def test_the_tutorial_on_lift(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, table = follow(page := read_page("lift.md"), "lift.yaml"), pd.read_csv("lift.csv")
    assert (pd.read_csv("scores.csv").score - names["chance"]).abs().mean() < 0.005
    assert table.difference_low[1] < names["true_lift"] < table.difference_high[1]
    assert f"The planted lift is {names['true_lift']:.3f}." in page
    assert_shows(page, table)
