"""`report.html`: its figures, its warnings, and that users' text stays text in a real browser."""

import base64
import json
import os
import re
import shutil
import subprocess
from html import unescape
from xml.etree import ElementTree

import numpy as np
import pytest

from llp_core.data.features import Features
from llp_core.encoding.encoders import Buckets, Encoding, Standardised, Vocabulary
from llp_core.models.dense import Dense
from llp_core.models.predictor import Predictor
from pipelines.scoring.influence import influences
from pipelines.stages.compare import compare
from pipelines.stages.run import run_all
from tests.pipelines.running import config_for, saved

SCRIPT = "<script>document.title='ran'</script>"
IMAGE, CLASSES = '"><img src=x>', [r"$\frac$", "<b>b</b>", "日本"]


@pytest.fixture(scope="module")
def config(shop, tmp_path_factory):
    """Three classes, simulated hiding, few bags, and markup wherever a user can put it."""
    rows = shop.assign(
        device=shop.device.replace("phone", IMAGE),
        bought=np.array(CLASSES)[shop.bought * (1 + shop.week % 2)],
    )
    return config_for(
        saved(rows.rename(columns={"device": SCRIPT}), tmp_path_factory.mktemp("html") / "rows.csv"),
        label={"column": "bought", "classes": CLASSES},
        features={"categorical": [SCRIPT], "numeric": ["price"], "hashed": ["page"], "hash_buckets": 16},
        bags=[{"keys": ["week", SCRIPT], "min_size": 5, "max_size": 5000}],
        proxy={"column": SCRIPT},
    )


@pytest.fixture(scope="module")
def run(config, tmp_path_factory):
    run_all(config, folder := tmp_path_factory.mktemp("run"))
    return folder


def words_of(page):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", page)).split())


def charts_of(page):
    found = re.findall(r'<img src="data:image/svg\+xml;base64,([^"]+)" alt="([^"]+)"', page)
    return {title: ElementTree.fromstring(base64.b64decode(svg)) for svg, title in found}


def test_the_page_gives_the_runs_figures_and_every_warning(run):
    page = (run / "report.html").read_text(encoding="utf-8")
    parts = [json.loads((run / f"{name}.json").read_text()) for name in ("metrics", "prepared", "training")]
    words, warnings = words_of(page), [warning for part in parts for warning in part["warnings"]]
    assert f"AUC {parts[0]['auc']:.3f}" in words
    assert f"Used for training {parts[1]['rows']['used']:,}" in words
    assert warnings
    assert all(warning in words for warning in warnings)
    charts = charts_of(page)
    assert len(charts) == 5 and "Weights for combining" not in words
    assert not re.search(r"\b(None|1 steps)\b", words)
    assert "max_size 5,000" in "".join(charts["Sizes"].itertext())
    assert all(text in words for text in (SCRIPT, IMAGE, CLASSES[-1]))


def test_a_missing_or_stale_page_is_written_again(config, run, tmp_path):
    page = shutil.copytree(run, tmp_path / run.name) / "report.html"
    page.unlink()
    run_all(config, page.parent)
    assert page.read_bytes() == (run / "report.html").read_bytes()
    run_all(config.replace("train", penalty=3), page.parent)
    assert b"penalty: 3" in page.read_bytes()


@pytest.mark.slow
def test_a_model_that_trains_with_w_shows_it(shop, tmp_path):
    run_all(
        config_for(saved(shop, tmp_path / "rows.csv"), "train.method=genbags", "train.epochs=1"),
        tmp_path / "run",
    )
    assert "The matrix W" in charts_of((tmp_path / "run" / "report.html").read_text(encoding="utf-8"))


def test_a_comparison_names_the_best_method_that_sees_only_totals(shop, tmp_path):
    config = config_for(
        saved(shop, tmp_path / "rows.csv"),
        "evaluate.folds=2",
        "compare.methods=[majority, joint, supervised]",
    )
    table = {row["method"]: row for row in compare(config, tmp_path / "out")["table"]}
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert (
        f"joint leads. AUC: {table['joint']['auc']:.4f}, against {table['majority']['auc']:.4f}"
        in words_of(page)
    )
    assert "supervised" in "".join(charts_of(page)["AUC"].itertext())


@pytest.mark.parametrize("hidden", [False, True])
def test_influence_is_the_spread_of_what_a_column_adds_to_the_logit(hidden):
    slotted = [Vocabulary(column="city", values=["Oslo", "Rome"]), Buckets(column="age", cuts=[30, 50])]
    encoding = Encoding(slotted=slotted, standardised=[Standardised(column="pay", mean=0, deviation=8)])
    kernel = np.array([[9, 9, 1, 3, 9, 0, 4, 4, 0.25]]).T
    predictor = Predictor.linear(kernel, np.zeros(1))
    if hidden:  # the same function: one unit is always on, the other always off
        predictor = Predictor(
            Dense((np.hstack([kernel / 2, kernel]), np.array([[2], [5]])), (np.array([50, -50]), np.zeros(1)))
        )
    rows = Features(np.array([[2, 5], [3, 6]]), np.array([[-1.0], [1.0]]), np.zeros((2, 0), int))
    age, city, pay = influences(encoding, encoding.space(np.zeros((0, 0))), predictor, rows)
    spreads = [(one["column"], one["spread"]) for one in (age, city, pay)]
    assert spreads == [("age", 2), ("city", 1), ("pay", 0.25)]
    assert [(age[way]["value"], age[way]["change"]) for way in ("raises", "lowers")] == [
        ("30 to under 50", 2),
        ("under 30", -2),
    ]
    assert (city["raises"]["value"], pay["raises"]["value"]) == ("Rome", "8 above the mean")


@pytest.mark.services
def test_in_chromium_the_charts_load_nothing_overflows_and_markup_stays_text(run, tmp_path):
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("chromium is not on PATH")
    (tmp_path / "frame.html").write_text(
        f"""<iframe width=400 src="{(run / "report.html").as_uri()}" onload="
        const page = this.contentDocument;
        document.body.textContent = JSON.stringify({{
            title: page.title,
            scripts: page.scripts.length,
            drawn: [...page.images].map(image => image.naturalWidth > 0),
            overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
            text: page.body.innerText,
        }})"></iframe>"""
    )
    quiet = ("gpu", "quic", "background-networking", "component-update", "sync")
    options = ["--headless", "--no-first-run", "--allow-file-access-from-files", "--dump-dom"]
    options += [f"--user-data-dir={tmp_path / 'profile'}", *(f"--disable-{name}" for name in quiet)]
    options += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [chromium, *options, (tmp_path / "frame.html").as_uri()]
    shown = json.loads(
        words_of(subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode())
    )
    text = shown.pop("text")
    assert shown == {"title": f"{run.name} · genbags", "scripts": 0, "drawn": [True] * 5, "overflows": False}
    assert f"By week, {SCRIPT}" in text
    assert IMAGE in text
