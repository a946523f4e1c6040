"""Logging a trained run as an MLflow model that works where bp is not installed, with nothing pickled."""

import hashlib
import re
import shutil
import sys
import tempfile
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import patch

import mlflow.pyfunc
import numpy as np
import pandas as pd
from mlflow import MlflowClient
from mlflow.entities import LoggedModel
from mlflow.models import Model, ModelSignature
from mlflow.types.schema import AnyType, ColSpec, Schema

from bp_pipelines.model.encoder import ArrayInputs, Column
from bp_pipelines.model.features import Category
from bp_pipelines.model.predictor import FILES, Predictor

_OUR_IMPORT = re.compile(r"^from (bp(?:_pipelines)?(?:\.\w+)*) import (.*)$", re.MULTILINE)
_ENTRY = """\
from pathlib import Path

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel

from {package}.bp_pipelines.model.predictor import Predictor


class Model(PythonModel):
    def load_context(self, context):
        self.predictor = Predictor.load(lambda name: Path(context.artifacts[name]).read_bytes())

    def predict(self, context, model_input: pd.DataFrame, params=None):
        return self.predictor.predict(model_input)


set_model(Model())
"""


def _sources() -> dict[str, str]:
    """The predictor and every module of ours that it imports."""
    sources: dict[str, str] = {}
    wanted = ["bp_pipelines.model.predictor"]
    while wanted:
        spec = find_spec(name := wanted.pop())
        assert spec and spec.origin
        sources[name] = Path(spec.origin).read_text("utf-8")
        for module, names in _OUR_IMPORT.findall(sources[name]):
            is_package = getattr(find_spec(module), "submodule_search_locations", None)
            imported = [f"{module}.{each.strip()}" for each in names.split(",")] if is_package else [module]
            wanted += [each for each in imported if each not in sources]
    return sources


def _write_code(folder: Path) -> Path:
    """Under a name made from its content, so that it meets neither an installed bp nor another model's copy."""
    sources = _sources()
    package = folder / f"bp_model_{hashlib.sha256(repr(sorted(sources.items())).encode()).hexdigest()[:12]}"
    for name, source in sources.items():
        path = package / f"{name.replace('.', '/')}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(_OUR_IMPORT.sub(rf"from {package.name}.\1 import \2", source), "utf-8")
    for each in (package, *(path for path in package.rglob("*") if path.is_dir())):
        (each / "__init__.py").touch()
    return package


def _typical(column: Column) -> Any:
    feature = column.features[0]
    if isinstance(feature, Category):
        return next(filter(None, feature.levels), "")
    if column.kind == "date":
        return str(np.datetime64(int(feature.fill) if feature.part == "value" else 0, "D"))
    return "12:00" if column.kind == "time" else bool(feature.fill) if column.kind == "boolean" else feature.fill


def _example(predictor: Predictor) -> pd.DataFrame:
    """A typical row, and nobody's real one."""
    inputs = predictor.encoder.inputs
    if isinstance(inputs, ArrayInputs):
        return pd.DataFrame([inputs.offset], columns=inputs.names)
    return pd.DataFrame([{column.name: _typical(column) for column in inputs.columns}])


def log_model(client: MlflowClient, experiment_id: str, run_id: str, files: Path, begun: LoggedModel | None) -> str:
    """From a trial's staged files. Returns the model's id."""
    predictor = Predictor.load(lambda name: (files / name).read_bytes())
    example = _example(predictor)
    kinds = {"b": "boolean", "i": "long", "f": "double"}
    outputs = [
        ColSpec(kinds.get(dtype.kind, "string"), name) for name, dtype in predictor.predict(example).dtypes.items()
    ]
    # Any stricter type would refuse what pandas gives: a column of integers is floats as soon as it has a gap.
    inputs: list[Any] = [ColSpec(AnyType(), name) for name in example.columns]
    if isinstance(predictor.encoder.inputs, ArrayInputs):  # without names, so that a bare array is taken too
        inputs, example = [ColSpec(AnyType()) for _ in inputs], example.to_numpy()
    with tempfile.TemporaryDirectory() as folder, patch("sys.path", [folder, *sys.path]):  # MLflow tries the code out
        package, entry = _write_code(Path(folder)), Path(folder) / "model.py"
        entry.write_text(_ENTRY.format(package=package.name))
        params = client.get_run(run_id).data.params
        logged = begun or client.create_logged_model(experiment_id, "model", run_id, params=params)
        mlflow.pyfunc.save_model(
            Path(folder) / "model",
            mlflow_model=Model(logged.artifact_location, run_id, model_uuid=logged.model_id, model_id=logged.model_id),
            python_model=str(entry),
            code_paths=[str(package)],
            artifacts={name: str(files / name) for name in FILES},
            signature=ModelSignature(Schema(list(inputs)), Schema(list(outputs))),
            input_example=example,
            pip_requirements=[
                f"{name}=={version(name)}" for name in ("mlflow", "numpy", "pandas", "pyarrow", "safetensors")
            ],
        )
        for compiled in Path(folder).rglob("__pycache__"):
            shutil.rmtree(compiled)
        client.log_model_artifacts(logged.model_id, str(Path(folder) / "model"))
    client.finalize_logged_model(logged.model_id, "READY")
    return str(logged.model_id)
