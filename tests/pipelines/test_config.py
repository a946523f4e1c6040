import textwrap

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bp_pipelines import cli
from bp_pipelines.config import overrides
from bp_pipelines.config.composition import CONF, resolve
from bp_pipelines.config.request import Request, build_space
from bp_pipelines.config.schema import RunConfig
from bp_pipelines.errors import InputError, redact


def config_of(*texts, **more):
    return build_space(Request(texts, **more), sweeping=False)[0]


@pytest.mark.parametrize("path", sorted(CONF.glob("*/*.yaml")), ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_every_packaged_file_composes(path):
    choice = f"{path.parent.name}={path.stem}"
    config, space = build_space(
        Request([choice, "seed=1,2"], data="x.csv" if choice == "data=file" else None), sweeping=True
    )
    assert config.train.dtype == "float32"
    assert space.bases


def test_the_yaml_and_the_schema_have_the_same_defaults():
    composed = config_of(data="x.csv").model_dump(exclude={"data": {"name", "path"}})
    expected = RunConfig().model_dump(exclude={"data": {"name", "path"}})
    assert {key: composed[key] for key in expected} == expected


def test_sgd_alone_is_plain_descent():
    optimizer = config_of("optimizer=sgd").optimizer
    assert (optimizer.momentum, optimizer.weight_decay, optimizer.l2, optimizer.schedule) == (0, 0, 0, "constant")


@given(st.text(st.characters(exclude_categories=["Cs", "Cc"]), min_size=1).filter(lambda text: text != "???"))
def test_any_text_survives_the_grammar_and_interpolation(text):
    for sample in (text, f"${{{text}}}", f"\\${{{text}"):
        assert resolve({"a": overrides.parse(f"a={overrides.render(sample)}").value()}) == {"a": sample}


@pytest.mark.parametrize("name", ["测试.csv", "CO(GT)", "a b=c & d", "007", "1.50", "true", "it's"])
def test_names_need_no_quotes(name):
    assert config_of(f"data.target={name}", data="x.csv").data.target == name


def test_interpolation_resolves_in_overrides_but_not_in_data_or_target(monkeypatch):
    monkeypatch.setenv("TEAM", "blue")
    config = config_of("data.seed=${seed}", "seed=4", "tracking.experiment=${oc.env:TEAM}", data="a", target="${seed}")
    assert (config.data.seed, config.tracking.experiment, config.data.target) == (4, "blue", "${seed}")


def test_a_reference_follows_the_key_that_is_swept():
    _, space = build_space(Request(["train.epochs=1,2", "data.seed=${train.epochs}"]), sweeping=True)
    assert [space.config(point).data.seed for point in space.grid()] == [1, 2]


def test_a_users_file_wins_and_may_hold_a_grid(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "mlp.yaml").write_text("hidden: [7]")
    grid = "{optimizer.lr: '1e-3,1e-2', seed: [1, 2, 3], train: {epochs: 'range(1,3)'}}"
    (tmp_path / "mine.yaml").write_text(f"defaults: [config, _self_]\nsweep:\n  space: {grid}")
    _, space = build_space(Request(["seed=5", "optimizer=sgd,adam"], None, None, str(tmp_path), "mine"), sweeping=True)
    configs = [space.config(point) for point in space.grid()]
    assert len({(c.optimizer.name, c.optimizer.lr, c.train.epochs) for c in configs}) == len(configs) == 8
    assert {(c.seed, c.model.hidden) for c in configs} == {(5, (7,))}


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("trian", "did you mean train?"),
        ("train --jsno", "did you mean --json?"),
        ("train optimizer.lrr=1", "unknown key optimizer.lrr: did you mean optimizer.lr?"),
        ("train epochs=1", "did you mean train.epochs?"),
        ("train optimiser=sgd", "did you mean optimizer?"),
        ("train optimizer=adamw", "did you mean adam?"),
        ("train +experiment=textbok", "did you mean textbook?"),
        ("train model.activation=rellu", "model.activation=rellu is not valid: did you mean relu?"),
        ("train optimizer.lr=nan", "optimizer.lr=nan is not valid"),
        ("train optimizer.lr=-1", "greater than 0"),
        ("train train.shuffle=2", "train.shuffle=2 is not valid"),
        ("train train.epochs=1.5", "valid integer or 'auto'"),
        ("train model.hidden=64", "list such as [64,32]"),
        ("train model.hidden=[64", "cannot read model.hidden=[64"),
        ("train seed=1,2", "use bp sweep"),
        ("train seed=${nothing}", "nothing"),
        ("train model.loss=cross_entropy model.output=tanh", "sigmoid or softmax, not tanh"),
        ("train data.valid_fraction=0.6 data.test_fraction=0.5", "add up to 1.1"),
        ("train train.class_weight=[1,2]", "2 weights for 10 classes"),
        ("train --data dtaa.npz", "did you mean data.npz?"),
        ("train --data data.npz model.init_weights=data.npz", "not a safetensors file"),
        ("train data=fashion_mnist data.path=nowhere", "github.com/zalandoresearch/fashion-mnist"),
        ("train --config-dir nowhere", "not a folder"),
        (f"train --config-dir {'a' * 300}", "File name too long"),
        (f"sweep --data {'a' * 300}", "File name too long"),
        (f"train {'a' * 300}=1", "File name too long"),
        ("train --data ~copy.npz", "~copy.npz"),
        ("train tracking.uri=sqlite:///data.npz/store.db", "not a folder that you can write to"),
        ("train cluster.address=127.0.0.1", "HOST:PORT"),
        ("sweep optimizer.lr=0.1,-1", "optimizer.lr=-1 is not valid"),
        ("sweep optimizer.lr=interval(-1,1)", "optimizer.lr=-1.0 is not valid"),
        ("sweep model.width=interval(8,64)", "valid integer"),
        ("sweep optimizer.lr=tag(log,interval(0,1))", "from above 0"),
        ("sweep optimizer.lr=interval(0.1,1) sweep.method=grid", "use random or tpe"),
        ("sweep seed=1,2 sweep.metric=valid_rmse", "does not fit digits"),
        ("sweep model.output=softmax,tanh model.loss=cross_entropy optimizer.lr=interval(0.1,1)", "not tanh"),
        ("train model.hidden=[3000000,3000000]", "9,000,228,000,010 parameters needs about"),
        ("resume last", "there is no run"),
        ("sweep cluster.workers=1,2", "cannot be swept"),
        ("sweep seed=range(1000) data.seed=range(1000)", "1,000,000 points"),
        ("runs model.hidden=[1]", "does not apply here"),
        ("export last -o w.safetensors", "there is no run"),
    ],
)
def test_a_mistake_is_named_in_a_line_or_two_and_nothing_starts(command, expected, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.savez("data.npz", x=np.eye(4), y=[0, 1, 0, 1])
    assert cli.run(command.split()) == 2
    printed = capsys.readouterr()
    message = printed.err[printed.err.index("error: ") :]
    assert expected in message
    assert len(message.splitlines()) <= 2
    assert "starting Ray" not in printed.err
    assert not printed.out
    assert not list(tmp_path.glob("outputs/*"))


@pytest.mark.parametrize(
    "uri",
    [
        "postgresql://me:s3cret@db/x",
        "http://me:a@b/s3cret@host:1",
        "https://s3cret@host",
        "postgresql://me@corp:s3cret@db/x",
        "mysql://db?password=s3cret",
    ],
)
def test_credentials_are_hidden(uri, capsys):
    assert "s3cret" not in redact(f"cannot open {uri} today")
    assert cli.run(["train", "--cfg", "job", f"tracking.uri={uri}"]) == 0
    printed = capsys.readouterr().out
    assert "***" in printed
    assert "s3cret" not in printed


def test_the_default_space_leaves_what_an_experiment_has_set():
    _, space = build_space(Request(["+experiment=fashion_mnist"]), sweeping=True)
    assert not {axis.key for axis in space.axes} & {"model.width", "model.dropout", "optimizer.lr"}


def test_bare_commas_in_a_list_of_columns_are_no_sweep():
    assert config_of("data.ignore=id,收入 (元)", data="x.csv").data.ignore == ("id", "收入 (元)")


@pytest.mark.parametrize(
    ("expression", "values"),
    [
        ("range(0.1,0.4,0.1)", (0.1, 0.2, 0.3)),
        ("range(0.3,0,-0.1)", (0.3, 0.2, 0.1)),
        ("range(0,0.35,0.1)", (0, 0.1, 0.2, 0.3)),
    ],
)
def test_a_range_of_fractions_has_the_values_that_were_meant(expression, values):
    assert build_space(Request([f"model.dropout={expression}"]), sweeping=True)[1].axes[0].values == values


@pytest.mark.parametrize("file", ["experiment/mine.yaml", "data/mine.yaml"])
def test_names_and_labels_in_yaml_are_read_as_on_the_command_line(tmp_path, file):
    keys = "name: file\npath: t.csv\ntarget: 1.10\npositive: no\nmissing: [0777, 12:30, 1_000]\nweight: null\nseed: 3\n"
    text = keys if file.startswith("data") else "# @package _global_\ndata:\n" + textwrap.indent(keys, "  ")
    (tmp_path / file).parent.mkdir()
    (tmp_path / file).write_text(text)
    choice = "data=mine" if file.startswith("data") else "+experiment=mine"
    data = build_space(Request([choice], config_dir=str(tmp_path)), sweeping=False)[0].data
    assert (data.target, data.positive, data.missing) == ("1.10", "no", ("0777", "12:30", "1_000"))
    assert (data.weight, data.seed) == (None, 3)
    (tmp_path / file).write_text(text.replace("seed: 3", "seed: 010"))
    with pytest.raises(InputError, match=r"data\.seed=010 is not valid"):
        build_space(Request([choice], config_dir=str(tmp_path)), sweeping=False)


@pytest.mark.parametrize(
    "request_", [Request(data="s3://bucket/a.csv"), Request(["data.test_path=https://host/a.csv"])]
)
def test_a_url_is_refused_as_one(request_):
    with pytest.raises(InputError, match=r"://\w+/a\.csv is a URL"):
        build_space(request_, sweeping=False)
