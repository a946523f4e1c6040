"""What import-linter cannot check: where private parts of other libraries are used, and what the build id covers."""

import pkgutil
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import sqlalchemy

from bp_pipelines.cluster import ray_internals
from bp_pipelines.config.defaults import Defaults
from bp_pipelines.tracking import mlflow_internals
from bp_pipelines.version import build

REPOSITORY = Path(__file__).parents[2]
SOURCES = [*REPOSITORY.glob("bp/**/*.py"), *REPOSITORY.glob("pipelines/**/*.py")]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("part", [*ray_internals.PARTS, *mlflow_internals.PARTS])
def test_a_private_part_is_where_bp_expects_it(part):
    try:
        pkgutil.resolve_name(part)
    except (ImportError, AttributeError):
        pytest.fail(f"{part} has moved: mend ray_internals.py or mlflow_internals.py")


def test_mlflows_tables_have_the_columns_that_bp_rewrites(empty_store):
    inspector = sqlalchemy.inspect(sqlalchemy.create_engine(f"sqlite:///{empty_store}"))
    for table, column in mlflow_internals.PATH_COLUMNS:
        assert column in [each["name"] for each in inspector.get_columns(table)], "mend mlflow_internals.py"


@pytest.mark.parametrize(
    ("pattern", "allowed"),
    [
        (r"\bray\.(_|scripts)|_temp_dir|_system_config", {"ray_internals.py"}),
        (r"\bmlflow\.(store|utils|_[a-z])|sqlite3", {"mlflow_internals.py"}),
        (r"\bhydra\._", {"composition.py", "own_files.py"}),
        (r"\bunittest\b|\bfcntl\b", set()),
    ],
)
def test_only_one_file_reaches_into_each_library(pattern, allowed):
    assert {path.name for path in SOURCES if re.search(pattern, path.read_text())} == allowed


def test_only_the_upgrades_know_of_old_formats():
    knowing = {
        path.parent.name for path in SOURCES if re.search(r"(?i)formats?[ _]?[1-4]\b|bp 0\.\d", path.read_text())
    }
    assert knowing == {"upgrades"}
    with pytest.raises(ValueError, match="lack refits"):
        Defaults.model_validate(Defaults().model_dump(exclude={"refits"}))


def test_the_build_id_covers_both_packages_and_the_configs_but_not_their_place(tmp_path):
    for name in ("bp", "pipelines", "conf"):
        shutil.copytree(REPOSITORY / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))

    def build_of_the_copy():
        code = "import sys; sys.path[:0] = ['.', 'pipelines']; from bp_pipelines.version import build; print(build())"
        return subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).strip()

    ids = [build_of_the_copy()]
    for name in ("bp/losses.py", "pipelines/bp_pipelines/inference/features.py", "conf/optimizer/adam.yaml"):
        with (tmp_path / name).open("a") as file:
            file.write("# changed\n")
        ids.append(build_of_the_copy())
    assert (ids[0], len(set(ids))) == (build(), 4)
