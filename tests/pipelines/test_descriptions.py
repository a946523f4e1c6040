"""What somebody who has only MLflow can learn of a sweep. `scripts/tour_ui.py` sees the same in a browser."""

import html
import json
import shlex
import subprocess

import mlflow
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from bp_pipelines import cli
from bp_pipelines.errors import redact
from bp_pipelines.reporting import markdown
from tests.tables import customers

ROWS = customers(300).rename(columns={"visits": " visits"})
SMALL = ["--data", "shop/train.csv", "--target", "churn", "train.epochs=3", "data.folds=3", "cluster.parallel_trials=1"]
AWKWARD = st.text("\\`*_<>&[]()|~#$!@^:.-+=\"' \n1aé", max_size=150)


@pytest.fixture(scope="module")
def project(new_project):
    made = new_project()
    (made.folder / "shop").mkdir()
    pd.concat([ROWS, ROWS[:100].replace({"customer id": {"C": "D"}}, regex=True)]).to_csv(
        made.folder / "shop/train.csv", index=False
    )
    return made


@pytest.fixture(scope="module")
def sweep(project):
    space = ["optimizer.lr=1e30,0.01", "model.depth=1,2", "model.width=8", "sweep.halving=true", "sweep.rungs=[0.3]"]
    return project.json("sweep", *SMALL, *space, "sweep.eta=4", "tracking.tags.team=retention")


def described(project, result):
    return html.unescape(project.mlflow.get_run(result["run_id"]).data.tags["mlflow.note.content"])


def test_every_run_names_its_data_and_has_the_users_tags(project, sweep):
    runs = [project.mlflow.get_run(each["run_id"]) for each in (sweep, *sweep["trials"])]
    assert runs[0].info.run_name == "shop/train.csv → churn: grid of 4"
    for run in runs:
        (given_data,) = run.inputs.dataset_inputs
        assert (given_data.dataset.name, json.loads(given_data.dataset.profile)) == (
            "shop/train.csv",
            {"num_rows": 400},
        )
        assert run.data.tags["team"] == "retention"
    assert [(run.data.params["model.depth"], run.data.params["model.width"]) for run in runs[1:3]] == [
        ("1", "8"),
        ("2", "8"),
    ]


def test_descriptions_say_how_each_did_and_why(project, sweep):
    for expected in ("are copies of others", "test, linear model", sweep["best"]["run_id"], "customer id (identif"):
        assert expected in described(project, sweep)
    why = {"diverged": "the learning rate 1e+30", "pruned": "**Pruned** after fold 1", "finished": "It is the winner"}
    assert {trial["status"] for trial in sweep["trials"]} == set(why)
    for trial in sweep["trials"]:
        assert why[trial["status"]] in (said := described(project, trial))
        assert f"bp reproduce {trial['run_id']}" in said
        assert trial == sweep["best"] or sweep["best"]["run_id"] in said


def test_the_link_opens_a_view_of_the_trials_in_their_ranking(project, sweep):
    assert f"viewStateShareKey={sweep['run_id']}" in sweep["page"]
    experiment = project.mlflow.get_experiment_by_name("bp")
    view = json.loads(experiment.tags[f"mlflow.sharedViewState.{sweep['run_id']}"])
    assert {"params.`optimizer.lr`", "params.`model.depth`"} < set(view["selectedColumns"])
    order = f"{view['orderByKey']} {'ASC' if view['orderByAsc'] else 'DESC'}"
    shown = project.mlflow.search_runs([experiment.experiment_id], view["searchFilter"], order_by=[order])
    ranked = [place["trial"] for place in sweep["rankings"][0]["places"]]
    assert [int(run.data.tags["bp.trial"]) for run in shown][: len(ranked)] == ranked and len(shown) == 4


def test_a_models_page_has_its_scores_and_mlflow_can_evaluate_it(project, sweep, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", project.uri)
    monkeypatch.chdir(project.folder)
    logged = project.mlflow.get_logged_model(sweep["model_uri"].removeprefix("models:/"))
    assert logged.name == "shop-train-churn-ensemble"
    assert {each.key: each.value for each in logged.metrics}["ensemble_test_auc"] == sweep["metrics"]["test_auc"]
    assert "| joined&emsp; | date&emsp; |" in logged.tags["mlflow.note.content"]
    rows = pd.read_csv("shop/train.csv")
    table = mlflow.pyfunc.load_model(sweep["model_uri"]).predict(rows)
    model = mlflow.pyfunc.load_model(sweep["model_uri"], model_config={"output": "prediction"})
    options = {"pos_label": "yes", "log_model_explainability": False}
    result = mlflow.models.evaluate(model, rows, targets="churn", model_type="classifier", evaluator_config=options)
    assert result.metrics["accuracy_score"] == pytest.approx((table.prediction == rows.churn).mean())


def test_runs_are_compared_by_what_differs(project, sweep, capsys):
    first, second = (each["run_id"] for each in sweep["trials"][2:])
    assert cli.run(["runs", first, second, f"tracking.uri={project.uri}", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["params"] == {"model.depth": ["1", "2"], "model.hidden": ["[8]", "[8,8]"]}
    assert found["metrics"]["best_valid_loss"] == [each["metrics"]["valid_loss"] for each in sweep["trials"][2:]]


@given(AWKWARD)
def test_a_users_text_stays_text(words):
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(f"{markdown.text(words)} end")
    assert [token.type for token in tokens] == ["paragraph_open", "inline", "paragraph_close"]
    (shown,) = tokens[1].children
    assert (shown.type, shown.content.replace("\u200b", "").split()) == ("text", [*redact(words).split(), "end"])


@settings(max_examples=30)
@given(st.lists(AWKWARD, min_size=1, max_size=6))
def test_a_wrapped_command_gives_a_shell_the_same_words(words):
    (block,) = MarkdownIt("commonmark").parse(markdown.command(shlex.join(["printf", "%s\\0", *words])))
    assert subprocess.check_output(["sh", "-c", block.content], text=True).split("\0")[:-1] == words
