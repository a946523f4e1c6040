"""Reports of studies: their numbers, how often their intervals hold the truth, and their three kinds of file."""

import base64
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import log_loss, roc_auc_score

import bp_pipelines
from bp.objectives import Objective
from bp.targets import Target
from bp_pipelines import InputError
from bp_pipelines.assessment import paired, row_errors, scoring
from bp_pipelines.data.source import Part
from bp_pipelines.inference.decision import Decision
from bp_pipelines.reporting import latex
from bp_pipelines.reporting.blocks import Grid
from tests.tables import customers

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SHORT = ("data.folds=1", "model.hidden=[8]", "train.epochs=6", "data.bins=0")
TABLE = {"data": "rows.csv", "target": "churn", "quiet": True}
HOSTILE = "=<script>alert(1)</script> $x_1$ & 50% \\input{a} é 中"
needs_latex = pytest.mark.skipif(
    not shutil.which("pdflatex") and not os.environ.get("BP_REQUIRE_HOSTS"), reason="needs pdflatex"
)


@pytest.fixture(scope="module")
def folder(new_project):
    project = new_project()
    customers(400)[:300].to_csv(project.folder / "rows.csv", index=False)
    customers(400)[300:].to_csv(project.folder / "test.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(project.folder)
        yield project


@pytest.fixture(scope="module")
def ablation(folder):
    swept = ["model.activation=relu,tanh", "seed=range(3)", "cluster.parallel_trials=1"]
    return bp_pipelines.sweep(SHORT, swept, "data.test_path=test.csv", f"tracking.run_name='{HOSTILE}'", **TABLE)


def scores(sweep, key, value, metric="valid_loss"):
    return np.array([each.metrics[metric] for each in sweep.trials if each.varied[key] == value])


def test_an_ablation_has_means_spreads_and_a_paired_interval(folder, ablation):
    found = folder.json("report", ablation.run_id, "--test")
    best, other = found["settings"]
    assert best["varied"] == {"model.activation": ablation.best.varied["model.activation"]}
    ours, theirs = (scores(ablation, "model.activation", each["varied"]["model.activation"]) for each in (other, best))
    assert other["metrics"]["valid_loss"] == pytest.approx({"mean": ours.mean(), "sd": ours.std(ddof=1)})
    low, high = stats.ttest_rel(ours, theirs).confidence_interval()
    assert other["against_best"] == pytest.approx({"difference": (ours - theirs).mean(), "low": low, "high": high})
    assert (other["repeats"], other["parameters"], found["intervals"]) == (3, ablation.best.parameters, ["paired"])
    assert found["changed_autos"] == {"model.init": ["model.activation"]}

    tested = [[bp_pipelines.evaluate(i, "test.csv").metrics["loss"] for i in e["run_ids"]] for e in (other, best)]
    assert other["metrics"]["test_loss"]["mean"] == pytest.approx(np.mean(tested[0]))
    assert other["test_against_best"]["low"] == pytest.approx(stats.ttest_rel(*tested).confidence_interval().low)
    assert not re.search("test_(loss|against)", str(bp_pipelines.report(ablation).to_json()))


def test_one_repeat_has_its_interval_from_the_validation_rows(folder):
    rows, given_rows = pd.read_csv("test.csv"), "data.valid_path=test.csv"
    runs = [
        bp_pipelines.train(SHORT, given_rows, f"optimizer.lr={lr}", "train.epochs=1", **TABLE) for lr in (1e-4, 0.03)
    ]
    found = bp_pipelines.report(runs)
    assert [each.varied for each in found.settings] == [{"optimizer.lr": 0.03}, {"optimizer.lr": 1e-4}]
    yes = [bp_pipelines.load_model(each).predict(rows).probability_yes for each in runs]
    losses = [-np.log(np.where(rows.churn == "yes", each, 1 - each)) for each in yes]
    against = found.settings[1].against_best
    assert (against.low, against.high) == pytest.approx(stats.ttest_rel(*losses).confidence_interval(), rel=1e-4)
    assert "from the scored rows" in repr(found)

    Path("test.csv").rename("away.csv")
    try:
        without = bp_pipelines.report(runs)
        with pytest.raises(InputError, match=r"test rows cannot be scored: the data is no longer at .*test\.csv"):
            bp_pipelines.report(runs, test=True)
    finally:
        Path("away.csv").rename("test.csv")
    assert without.settings[1].against_best == paired.Difference(against.difference)
    assert "needs the validation rows" in repr(without)


def test_splits_are_repeats_and_other_rows_are_not_compared(folder):
    swept = ["model.dropout=0,0.5", "data.seed=0,1,2", "cluster.parallel_trials=1"]
    sweep = bp_pipelines.sweep(SHORT, swept, "optimizer.lr=0.01", **TABLE)
    best, other = bp_pipelines.report(sweep).settings
    pairs = [scores(sweep, "model.dropout", each.varied["model.dropout"]) for each in (other, best)]
    assert (other.repeats, other.interval) == (3, "by_split")
    assert other.against_best.high == pytest.approx(stats.ttest_rel(*pairs).confidence_interval().high)

    elsewhere = bp_pipelines.train(SHORT, "data.valid_fraction=0.4", "optimizer.lr=0.01", "model.dropout=0", **TABLE)
    found = bp_pipelines.report([sweep, elsewhere, sweep.trials[0]])
    assert [(each.group, each.repeats) for each in found.settings] == [(1, 3), (1, 3), (2, 1)]
    assert found.settings[2].varied == {"model.dropout": 0, "data.valid_fraction": 0.4}

    on_one_split = bp_pipelines.train(SHORT, "optimizer.lr=0.02", **TABLE)
    assert [each.group for each in bp_pipelines.report([sweep, on_one_split]).settings] == [1, 1, 2]
    with pytest.raises(InputError, match="no score in common"):
        bp_pipelines.report([sweep, bp_pipelines.train(SHORT, **TABLE | {"target": "income"})])


def test_a_groups_keys_and_two_versions_of_a_file_are_told_by_one_column(folder):
    sweep = bp_pipelines.sweep(SHORT, "optimizer=sgd,adam", "cluster.parallel_trials=1", **TABLE)
    assert [list(each.varied) for each in bp_pipelines.report(sweep.trials).settings] == [["optimizer"]] * 2
    runs = []
    for factor in (1, 2):
        customers(100).eval(f"income = income * {factor}").to_csv("changing.csv", index=False)
        runs.append(bp_pipelines.train(SHORT, **TABLE | {"data": "changing.csv"}))
    assert len({each.varied["data.path"] for each in bp_pipelines.report(runs).settings}) == 2


def test_settings_that_did_not_finish_come_last_and_refitted_ones_are_tested_like_the_rest(folder):
    dated = customers(300).assign(day=pd.date_range("2024-01-01", periods=300))
    swept = ["optimizer=sgd", "optimizer.lr=1e30,0.05,0.0500001", "cluster.parallel_trials=1", "sweep.ensemble=false"]
    sweep = bp_pipelines.sweep(SHORT[1:], swept, "optimizer.weight_decay=0", data=dated, target="income", quiet=True)
    assert [each.refitted for each in sweep.trials].count(True) == 1
    _, twin, last = bp_pipelines.report(sweep, test=True).settings
    assert (last.status, last.against_best, last.metrics) == ("diverged", None, {})
    assert abs(twin.test_against_best.difference) < 1e-4


def _outcomes(y, z):
    return scoring.of_z(
        Objective.of(Target.classes(2), output="sigmoid"), z[:, None], Part(None, y), Decision(positive=1)
    )


@pytest.mark.parametrize(
    ("score", "measured", "blocks"),
    [("loss", lambda y, z: log_loss(y, 1 / (1 + np.exp(-z))), 300), ("auc", roc_auc_score, 40)],
    ids=["by_its_rows", "by_jackknife"],
)
def test_intervals_from_blocks_of_alike_rows_hold_the_true_difference_in_95_percent_of_samples(score, measured, blocks):
    rng = np.random.default_rng(0)

    def sample(blocks):
        z, own_errors = np.repeat(rng.normal(size=(2, blocks)), 8, axis=1) + 0.5 * rng.normal(size=(2, 8 * blocks))
        return (rng.random(8 * blocks) < 1 / (1 + np.exp(-z))).astype(int), z + 0.7 * own_errors, z

    y, *models = sample(100_000)
    truth, held = measured(y, models[0]) - measured(y, models[1]), []
    for _ in range(300 if score == "auc" else 2000):
        y, *models = sample(blocks)
        both = [_outcomes(y, z) for z in models]
        first, second = (np.array(row_errors.of(each, score, np.arange(len(y)) // 8).errors) for each in both)
        found = paired.with_interval(both[0].scores()[score] - both[1].scores()[score], first - second)
        held.append(found.low < truth < found.high)
    assert np.mean(held) == pytest.approx(0.95, abs=0.025)


def test_intervals_over_repeats_hold_the_true_difference_in_95_percent_of_studies():
    rng, held = np.random.default_rng(0), []
    for _ in range(3000):
        luck, first, second = rng.normal(size=(3, 5))
        found = (
            paired.of_repeats(1 + luck + first, luck + second),
            paired.of_unpaired_repeats(1 + 3 * first, second[:4]),
        )
        held.append([each.low < 1 < each.high for each in found])
    assert np.mean(held, axis=0) == pytest.approx([0.95, 0.95], abs=0.012)
    welch = stats.ttest_ind(1 + 3 * first, second[:4], equal_var=False).confidence_interval()
    assert (found[1].low, found[1].high) == pytest.approx(welch)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def hostile(folder):
    customers(100).rename(columns={"visits": HOSTILE}).to_csv("hostile.csv", index=False)
    table = TABLE | {"data": "hostile.csv"}
    keys = [[f"data.ignore=['{HOSTILE}']"], ["data.positive=no", "data.ignore=[]"]]
    return bp_pipelines.report([bp_pipelines.train(SHORT, each, **table) for each in keys])


def test_the_page_is_one_file_in_which_text_stays_text(folder, ablation, hostile):
    folder.run("report", ablation.run_id, "-o", "study.html", "--test")
    page = Page(Path("study.html").read_text())
    pictures = [base64.b64decode(link.removeprefix("data:image/svg+xml;base64,"), validate=True) for link in page.links]
    assert len(pictures) == 2
    assert b"FillBetween" in pictures[1]
    for expected in (HOSTILE, f"bp reproduce {ablation.run_id}", "model.activation=relu,tanh", "rows.csv"):
        assert expected in page.text
    hostile.save("hostile.html")
    other = Page(Path("hostile.html").read_text())
    assert "script" not in page.tags | other.tags
    drawn = ElementTree.fromstring(base64.b64decode(other.links[0].partition(",")[2]))
    assert any("<script>" in text for text in drawn.itertext())


def test_the_csv_has_a_column_for_each_number_and_no_formula(folder, ablation):
    found = folder.json("report", ablation.run_id, "-o", "study.csv")["settings"][1]
    row = pd.read_csv("study.csv").iloc[1]
    assert (row.valid_loss_sd, row.low) == pytest.approx(
        (found["metrics"]["valid_loss"]["sd"], found["against_best"]["low"])
    )
    customers(100).assign(**{HOSTILE: 1.0 * np.arange(100) % 7}).to_csv("weights.csv", index=False)
    table = TABLE | {"data": "weights.csv"}
    runs = [bp_pipelines.train(SHORT, f"data.weight={each}", **table) for each in (f"'{HOSTILE}'", "null")]
    bp_pipelines.report(runs).save("weights.csv.csv")
    assert pd.read_csv("weights.csv.csv")["data.weight"][0] == f"'{HOSTILE}"
    assert "must end in .html, .csv, .tex" in folder.run("report", "last", "-o", "a.pdf", status=2).stderr
    assert "would overwrite the data" in folder.run("report", "last", "-o", "weights.csv", status=2).stderr


def compiles(table, folder):
    (folder / "table.tex").write_text(table)
    (folder / "paper.tex").write_text(r"\documentclass{article}\begin{document}\input{table}\end{document}")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
    assert done.returncode == 0, done.stdout[-1500:]
    assert "Missing character" not in (folder / "paper.log").read_text(errors="replace")


@needs_latex
def test_the_latex_table_compiles_whatever_its_text(folder, ablation, hostile, tmp_path):
    for report in (bp_pipelines.report(ablation, test=True), hostile):
        report.save(tmp_path / "made.tex")
        compiles((tmp_path / "made.tex").read_text(), tmp_path)
    every_sign = ["".join(map(chr, range(start, start + 16))) for start in range(0, 0x180, 16)]
    compiles(latex.table([Grid(["a"], [[each] for each in (*every_sign, "[64]", "*")])], "%", ["a\nb"]), tmp_path)


@given(st.text())
def test_latex_gets_no_command_from_text(text):
    rest = re.sub(
        r"\\text[a-z]+\{\}|\\texttt\{\\char34\}|\$\\pm\$|\\[#$%&_{}]|\\(\W|\w\w?)\{\w?\}|-\{\}", "", latex.text(text)
    )
    assert not set(rest) & set("\\{}$%&#^_~\n")
