"""Configs as Hydra's users write them."""

import json
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bp_pipelines import InputError
from bp_pipelines.api.launching import new_spec
from bp_pipelines.config.request import Request, build_space

FILES = {
    "experiment/a": "model: {hidden: [3], activation: tanh}",
    "experiment/b": "{optimizer: {lr: 0.5}, model: {hidden: [4]}}",
    "experiment/team/wide": "model: {hidden: [999]}",
    "experiment/grid": "hydra: {sweeper: {params: {optimizer.lr: '.1,.2', optimizer: 'sgd,adam', +seed: range(2)}}}",
    "experiment/helped": """
size: 8
paths: {root: "${hydra:runtime.cwd}", table: "${paths.root}/t.csv", logs: "${hydra:runtime.output_dir}"}
secrets: {password: "${oc.env:STORE_PASSWORD}"}
data: {name: file, path: "${paths.table}", target: "y${now:%Y}"}
model: {narrow: 2, hidden: ["${size}", "${..narrow}"]}
tracking: {uri: "http://me:${secrets.password}@127.0.0.1", run_name: "at ${now:%S.%f}", tags: {at: "at ${now:%S.%f}"}}
hydra: {run: {dir: "logs/${now:%H}"}, job: {chdir: false}}
""",
}


@pytest.fixture
def compose(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STORE_PASSWORD", "s3cret")

    def run(overrides, more=None, sweeping=True):
        for name, text in (FILES | {"experiment/more": more or "{}"}).items():
            (path := tmp_path / "conf" / f"{name}.yaml").parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"# @package _global_\n{text}")
        return build_space(Request(overrides.split(), config_dir="conf"), sweeping=sweeping)

    return run


def values(space, *keys):
    points = [point | seed for point in space.grid() for seed in space.repeats(0, 1)]
    return [tuple(space.config(point).params()[key] for key in keys) for point in points]


def test_the_sweepers_params_are_the_space(compose):
    _, space = compose("+experiment=grid")
    expected = {(name, lr, seed) for name in ("sgd", "adam") for lr in (0.1, 0.2) for seed in (0, 1)}
    assert set(values(space, "optimizer.name", "optimizer.lr", "seed")) == expected
    assert values(compose("+experiment=grid optimizer=sgd seed=7")[1], "optimizer.lr", "seed") == [(0.1, 7), (0.2, 7)]
    for typed in (
        "hydra.sweeper.params.seed=3,4",
        "+hydra.sweeper.params={seed:'3,4'}",
        "+hydra.sweeper.params.seed='3,4'",
    ):
        assert values(compose(typed)[1], "seed") == [(3,), (4,)]


@pytest.mark.parametrize(
    ("overrides", "more", "message"),
    [
        ("hydra/launcher=joblib", None, "hydra.launcher would be ignored"),
        ("hydra.sweeper.n_trials=5", None, "hydra.sweeper.n_trials would be ignored: use sweep.trials"),
        ("+experiment=more", "hydra: {sweeper: {n_trials: 5}}", "hydra.sweeper.n_trials would be ignored"),
        ("+experiment=more", "defaults: [{override /hydra/sweeper: optuna}]", "hydra.sweeper would be ignored"),
        ("+experiment=more", "hydra: {job: {chdir: true}}", "hydra.job.chdir would be ignored"),
        ("+experiment=more", "hydra: {job: {env_set: {A: b}}}", "hydra.job.env_set.A would be ignored"),
        ("+experiment=more", "hydra: {callbacks: {mine: {_target_: a.B}}}", "hydra.callbacks.mine"),
        ("+experiment=a,grid", None, "differ in hydra.sweeper.params"),
        ("+experiment=grid +experiment=more", "sweep: {space: {seed: '1,2'}}", "seed is in both"),
        ("+experiment=more", "optimiser: {lr: 1}", "unknown key optimiser"),
        ("+experiment=a,more", "optimiser: {lr: 1}", "unknown key optimiser"),
        ("+experiment=more", "model: {hiden: [1]}", "did you mean model.hidden"),
        ("+experiment=more", "hydra: {sweeper: {params: {sead: '1,2'}}}", "unknown key sead"),
        ("+experiment=helped paths.rot=x", None, "unknown key paths.rot"),
        ("+experiment=helped sise=1,2", None, "unknown key sise"),
        ("+experiment=team/wid", None, "did you mean team/wide"),
        ("tracking.tags.bp.status=done", None, "are set by bp"),
    ],
)
def test_what_would_be_ignored_is_refused_by_name(compose, overrides, more, message):
    with pytest.raises(InputError, match=message):
        compose(overrides, more)


def test_a_config_that_asks_for_a_multirun_is_not_run_once(compose):
    with pytest.raises(InputError, match="use bp sweep"):
        compose("+experiment=more", "hydra: {mode: MULTIRUN}", sweeping=False)


def test_experiments_are_laid_over_each_other_in_order(compose):
    keys = "model.hidden", "model.activation", "optimizer.lr"
    for both in ("+experiment=a +experiment=b", "+experiment=[a,b]"):
        assert values(compose(both, sweeping=False)[1], *keys) == [([4], "tanh", 0.5)]
    assert values(compose("+experiment=b +experiment=a,team/wide")[1], *keys) == [
        ([3], "tanh", 0.5),
        ([999], "relu", 0.5),
    ]


def test_helper_keys_and_calls_are_settled_once_and_no_password_is_stored(compose):
    config, space = compose("+experiment=helped size=5,6")
    path, target = str(Path.cwd() / "t.csv"), f"y{time.localtime().tm_year}"
    assert values(space, "model.hidden", "data.path", "data.target") == [([5, 2], path, target), ([6, 2], path, target)]
    assert config.tracking.run_name == config.tracking.tags["at"] and "s3cret" in config.tracking.uri
    assert not [text for text in ("s3cret", "${now", "${hydra", "${oc") if text in json.dumps(space.bases)]
    assert values(compose("+experiment=helped model.hidden=[1]", sweeping=False)[1], "model.hidden") == [([1],)]
    assert values(compose("+n=3 model.hidden=[${n}],[${n},${n}]")[1], "model.hidden") == [([3],), ([3, 3],)]


@given(st.integers(0, 40), st.integers(0, 40), st.integers(1, 9), st.booleans())
def test_a_sorted_range_has_the_values_of_the_range(start, stop, step, reverse):
    arguments = (start, stop + (stop == start), step if stop >= start else -step)
    _, space = build_space(Request([f"seed=sort(range{arguments},reverse={reverse})"]), sweeping=True)
    assert list(space.seeds) == sorted(range(*arguments), reverse=reverse)


def test_an_experiment_may_sweep_other_experiments_and_keys_of_the_users_own(compose):
    _, space = compose("+experiment=more", "{model: {hidden: [1]}, hydra: {sweeper: {params: {+experiment: 'a,b'}}}}")
    assert values(space, "model.hidden") == [([3],), ([4],)]
    _, space = compose("+experiment=more", "{model: {hidden: ['${size}']}, hydra: {sweeper: {params: {+size: '4,8'}}}}")
    assert values(space, "model.hidden") == values(compose("+size=4,8 model.hidden=[${size}]")[1], "model.hidden")
    assert values(space, "model.hidden") == [([4],), ([8],)]


def test_a_label_tells_of_all_the_values_of_a_swept_key_and_other_keys_of_the_whole_job_may_not_use_one(compose):
    labels = "tracking: {run_name: 'w${model.width}', tags: {how: '${optimizer.name}', seed: '${seed}'}}"
    tracking = compose("+experiment=more model.width=4,6 optimizer=sgd,adam", labels)[0].tracking
    assert (tracking.run_name, tracking.tags) == ("w4,6", {"how": "sgd,adam", "seed": "0"})
    with pytest.raises(InputError, match=r"tracking\.experiment holds for the whole sweep.*model\.width"):
        compose("+experiment=more model.width=4,6", "tracking: {experiment: 'w${model.width}'}")


def test_a_name_that_is_made_of_the_overrides_holds_no_password(compose):
    naming = "tracking: {run_name: '${hydra:job.name}: ${hydra:job.override_dirname}'}"
    name = compose("+experiment=more seed=3 tracking.uri=http://me:s3cret@127.0.0.1", naming, False)[
        0
    ].tracking.run_name
    assert name == "bp: seed=3,tracking.uri='http://me:***@127.0.0.1',+experiment='more'"


def test_the_command_for_one_trial_undoes_a_configs_multirun(compose, tmp_path):
    compose("+experiment=more seed=1,2", "hydra: {mode: MULTIRUN}")
    command = new_spec(Request(["+experiment=more", "seed=1,2"], config_dir="conf"), "sweep")[0].command
    assert new_spec(Request(command[4:], config_dir="conf"), "run")[0].command == command
    (tmp_path / "conf/experiment/bare.yaml").write_text("seed: 3")
    with pytest.raises(InputError, match="@package _global_"):
        compose("+experiment=bare")
