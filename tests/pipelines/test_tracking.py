"""A real MLflow server behind a relay that can stall or go away, and a SQLite store that two commands make at once."""

import json
import socket
import threading
from contextlib import suppress

import pytest

from tests.project import Project, free_port, outcome, wait_for
from tests.servers import mlflow_server

RUN = ["train", "train.epochs=400", "model.hidden=[64]"]
PASSWORD = "pa55-w0rd"


class Relay:
    def __init__(self, target):
        self.target, self.state, self.flowing = target, "up", threading.Event()
        self.flowing.set()
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.uri = f"http://someone:{PASSWORD}@127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self):
        with suppress(OSError):
            while True:
                near, far = self.listener.accept()[0], socket.create_connection(("127.0.0.1", self.target))
                for pair in ((near, far), (far, near)):
                    threading.Thread(target=self.carry, args=pair, daemon=True).start()

    def carry(self, source, sink):
        with suppress(OSError), source:
            while (data := source.recv(1 << 16)) and self.flowing.wait() and self.state == "up":
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)


@pytest.fixture(scope="module")
def server(new_project):
    home = new_project()
    with mlflow_server(home.folder, home.uri) as uri:
        as_the_relays_user = {"MLFLOW_TRACKING_USERNAME": "someone"}
        view, result = Project(home.folder), home.json(*RUN, f"tracking.uri={uri}", env=as_the_relays_user)
        view.uri = uri
        yield view, int(uri.rpartition(":")[2]), (outcome(result), view.contents(result["run_id"]))


@pytest.fixture
def relay(server):
    relay = Relay(server[1])
    yield relay
    relay.flowing.set()
    relay.listener.close()


def holds_password(*folders):
    return [
        path
        for folder in folders
        for path in folder.rglob("*")
        if path.is_file() and PASSWORD.encode() in path.read_bytes()
    ]


def test_a_server_that_is_down_or_silent_at_the_start_is_reported(project, relay):
    relay.flowing.clear()
    uris = [
        relay.uri,
        f"http://127.0.0.1:{free_port()}",
        f"postgresql+psycopg2://me:{PASSWORD}@127.0.0.1:{free_port()}/db",
    ]
    for process in [project.start("train", f"tracking.uri={uri}") for uri in uris]:
        said = project.finish(process, status=2).stderr
        assert "cannot open MLflow at tracking.uri=" in said
        assert PASSWORD not in said
    assert not list(project.folder.glob("outputs/*"))


def test_training_ends_while_the_server_stalls_and_all_is_sent_when_it_returns(project, server, relay):
    process = project.start(*RUN, "--json", env={"MLFLOW_TRACKING_URI": relay.uri})
    wait_for(project.journal)
    relay.flowing.clear()
    wait_for(lambda: '"conclusion"' in project.journal())
    relay.flowing.set()
    result = json.loads(project.finish(process).stdout)
    assert (outcome(result), server[0].contents(result["run_id"])) == server[2]


def test_if_the_server_never_returns_the_model_is_safe_and_resume_sends_the_rest(project, server, relay):
    process = project.start(*RUN, f"tracking.uri={relay.uri}", "tracking.wait_seconds=1", "--json")
    wait_for(project.journal)
    relay.state = "down"
    done = project.finish(process, status=1)
    assert json.loads(done.stdout)["status"] == "finished"
    assert "safe in" in done.stderr
    assert list(project.folder.glob("outputs/*/trials/0/weights.safetensors"))
    assert PASSWORD not in done.stdout + done.stderr
    assert not holds_password(project.folder)
    relay.state = "up"
    assert "no password is stored" in project.run("resume", "last", status=2).stderr
    result = project.json("resume", "last", f"tracking.uri={relay.uri}", "tracking.wait_seconds=30")
    assert (outcome(result), server[0].contents(result["run_id"])) == server[2]
    assert not holds_password(server[0].folder)


def test_two_commands_share_a_new_store_and_ignore_a_stray_run_id(project):
    (project.folder / "mlflow.db").unlink()
    stray = {"MLFLOW_RUN_ID": "0" * 32, "MLFLOW_EXPERIMENT_ID": "77"}
    for process in [project.start("train", "train.epochs=30", f"seed={seed}", "--json", env=stray) for seed in (1, 2)]:
        run_id = json.loads(project.finish(process).stdout)["run_id"]
        assert [step for step, _ in project.curve(run_id, "valid_auc")] == list(range(1, 31))
    assert [run.info.status for run in project.runs()] == ["FINISHED"] * 2
