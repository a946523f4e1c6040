"""The promise: nothing under `cluster` changes a result."""

import pytest

from bp.engines import ENGINES
from tests.project import OLDER_PROCESSOR, needs_an_older_processor, outcome
from tests.tables import customers

# 257 training rows in batches of 128 leave a last batch of one row.
RUN = "model.hidden=[300,70] model.dropout=0.2 train.batch_size=128 train.shards=5 train.epochs=3 data.test_fraction=0"


@pytest.mark.parametrize("engine", [name for name in ENGINES if name != "gpu"])
def test_one_two_and_three_workers_give_the_same_bits(project, ray_cluster, engine):
    data = project.write_arrays(rows=1028, inputs=300)
    run = ["run", f"data.path={data}", *RUN.split(), "data.valid_fraction=0.75", f"engine={engine}"]
    alone = project.untracked(*run, env={"OPENBLAS_NUM_THREADS": "1"})
    assert alone["updates"] == 9
    assert outcome(project.untracked(*run, "cluster.threads=2", env={"OPENBLAS_NUM_THREADS": "2"})) == outcome(alone)
    for workers in (2, 3):
        assert outcome(project.untracked(*run, f"cluster.workers={workers}", env=ray_cluster)) == outcome(alone)


def test_a_table_by_lookup_gives_the_same_bits_on_three_workers(project, ray_cluster, save):
    data = [f"data.path={save(customers(1000))}", "data.target=churn", "data.weight=visits", "data.bins=20"]
    run = ["run", *data, "train.batch_size=128", "train.shards=5", "train.epochs=3"]
    assert outcome(project.untracked(*run, "cluster.workers=3", env=ray_cluster)) == outcome(project.untracked(*run))


def test_trials_side_by_side_each_on_two_workers_equal_their_runs_alone(project):
    common = ["train.epochs=3", "train.batch_size=128"]
    done = project.untracked("sweep", "seed=1,2,3", *common, "cluster.workers=2", "cluster.parallel_trials=2")
    hashes = [trial["weights_sha256"] for trial in done["trials"]]
    assert len(set(hashes)) == 3
    assert project.untracked("run", "seed=3", *common)["weights_sha256"] == hashes[2]


def test_more_workers_than_shards_uses_fewer_and_says_so(project):
    assert "using 1 of the 3 workers" in project.run("train", "train.epochs=1", "cluster.workers=3").stderr


@needs_an_older_processor
def test_a_build_for_an_older_processor_gives_the_same_weights_and_scores(project):
    data = project.write_arrays(rows=600, inputs=70)
    run = ["run", f"data.path={data}", *RUN.split(), "model.activation=tanh"]
    older, native = project.untracked(*run, env=OLDER_PROCESSOR), project.untracked(*run)
    assert {"valid_loss", "valid_accuracy", "valid_auc"} <= native["metrics"].keys()
    assert outcome(older) == outcome(native)
