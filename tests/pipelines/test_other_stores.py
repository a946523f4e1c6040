"""Stores that are not as bp's own: servers that throttle or refuse, odd folders, and other people's runs."""

import http.client
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import bp_pipelines
from bp_pipelines.tracking import links, views
from tests.project import Project
from tests.servers import mlflow_server
from tests.tables import noise

SWEEP = ["optimizer.lr=0.01,0.02", "train.epochs=3", "model.hidden=[4]", "cluster.parallel_trials=1"]


@contextmanager
def relayed(address, refusal):
    """A server in front of a real one. `refusal(path, body)` gives a status and headers, or None to pass it on."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if refused := refusal(self.path, body):
                (status, headers), content = refused, b"{}"
            else:
                real = http.client.HTTPConnection(address.removeprefix("http://"))
                real.request(self.command, self.path, body, dict(self.headers))
                response = real.getresponse()
                status, headers, content = response.status, {}, response.read()
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(content)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def server(new_project):
    """A view of a real server, and all that it holds of a sweep that went straight to it."""
    home = new_project()
    with mlflow_server(home.folder, home.uri) as uri:
        view = Project(home.folder)
        view.uri = uri
        yield view, view.contents(home.json("sweep", *SWEEP, f"tracking.uri={uri}")["run_id"])


def test_a_throttled_sweep_arrives_whole_and_waits_as_it_is_asked(project, server):
    (view, expected), seen, lock = server, [], threading.Lock()

    def throttle(path, body):
        """The first request is asked to wait a second, and every fifth gets no advice."""
        with lock:
            seen.append((time.monotonic(), path))
            return (429, {"Retry-After": "1"}) if len(seen) == 1 else (429, {}) if len(seen) % 5 == 0 else None

    with relayed(view.uri, throttle) as uri:
        sweep = project.json("sweep", *SWEEP, f"tracking.uri={uri}")
    assert seen[1][0] - seen[0][0] >= 1 and any("mlflow-artifacts" in path for _, path in seen[4::5])
    assert view.contents(sweep["run_id"]) == expected
    assert bp_pipelines.load_model(sweep["model_uri"], f"tracking.uri={view.uri}").members


def test_a_refused_view_and_a_locale_without_unicode_stop_nothing(project, server):
    view, expected = server
    ascii_only = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    with relayed(view.uri, lambda path, _: (400, {}) if "set-experiment-tag" in path else None) as uri:
        sweep = project.json("sweep", *SWEEP, f"tracking.uri={uri}", env=ascii_only)
    kept = ("name", "status", "curves", "artifacts")
    ours, theirs = ([[run[key] for key in kept] for run in runs] for runs in (view.contents(sweep["run_id"]), expected))
    assert ours == theirs
    assert (
        "searchFilter" in sweep["page"]
        and sweep["page"] in view.mlflow.get_run(sweep["run_id"]).data.tags["mlflow.note.content"]
    )


def test_a_locale_without_unicode_shows_any_column_and_a_path_that_is_not_text_is_refused(project):
    ascii_only = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    rows = "città,y\n" + "".join(f"{number / 7},{number * 0.3}\n" for number in range(60))
    for name in ("plain.csv", "città.csv"):
        (project.folder / name).write_text(rows, "utf-8")
    run = ["--target", "y", "train.epochs=1", "data.folds=1"]
    project.run("train", "--data", "plain.csv", *run)
    assert r"citt\xe0" in project.run("explain", "last", env=ascii_only).stdout
    refused = project.run("train", "--data", "città.csv", *run, env=ascii_only, status=2)
    assert "is not text in this locale's ascii" in refused.stderr


def test_only_the_newest_views_are_kept_and_older_links_still_lead_to_their_trials(project, monkeypatch):
    monkeypatch.setattr(views, "MOST_VIEWS", 2)
    client, experiment, sweeps = project.mlflow, project.mlflow.create_experiment("views"), []
    client.set_experiment_tag(experiment, "mlflow.sharedViewState.mine", "{}")
    for number in range(4):
        sweeps.append(run_id := client.create_run(experiment, start_time=number + 1).info.run_id)
        client.set_tag(run_id, "mlflow.note.content", f"[Trials]({links.to_view(experiment, run_id)}) and my words")
        assert views.save(client, experiment, run_id, {}, 0)
    assert set(client.get_experiment(experiment).tags) == set(map(links.view_tag_name, ["mine", *sweeps[2:]]))
    note = client.get_run(sweeps[0]).data.tags["mlflow.note.content"]
    assert note == f"[Trials]({links.to_trials(experiment, sweeps[0], 'rank')}) and my words"


def test_a_link_carries_its_workspace(monkeypatch):
    monkeypatch.setenv("MLFLOW_WORKSPACE", "team a")
    assert links.to_run("1", "abc").endswith("&workspace=team%20a")


def test_a_store_stays_inside_a_folder_whose_name_looks_like_a_url_and_may_move(tmp_path, monkeypatch):
    (folder := tmp_path / "my%20work?x=1#a").mkdir()
    monkeypatch.chdir(folder)
    run = bp_pipelines.train("train.epochs=1", data=noise(60), target="y", quiet=True)
    assert list(tmp_path.iterdir()) == [folder] and (folder / "mlruns" / run.run_id).is_dir()
    expected = bp_pipelines.load_model(run.model_uri).predict(noise(60))
    monkeypatch.chdir(folder.rename(tmp_path / "moved%41"))
    assert bp_pipelines.load_model("last").predict(noise(60)).equals(expected)


def test_a_result_knows_its_store_and_a_users_own_child_run_is_left_alone(project):
    rows, elsewhere = noise(60), Project(project.folder / "elsewhere")
    sweep = bp_pipelines.sweep(SWEEP, f"tracking.uri={elsewhere.uri}", data=rows, target="y", quiet=True)
    experiment = elsewhere.mlflow.get_run(sweep.run_id).info.experiment_id
    elsewhere.mlflow.create_run(experiment, tags={"mlflow.parentRunId": sweep.run_id})
    assert len(bp_pipelines.load_model(sweep).predict(rows)) == 60
    assert bp_pipelines.evaluate(sweep, rows).rows == 9
    assert bp_pipelines.resume(sweep, quiet=True) == sweep
    assert bp_pipelines.reproduce(sweep, "cluster.parallel_trials=1", quiet=True).identical
    assert not project.runs()
