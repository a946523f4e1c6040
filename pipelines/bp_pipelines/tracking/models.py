"""Packaging a trained run as an MLflow model that works where bp is not installed, with nothing pickled."""

import hashlib
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import numpy as np
from mlflow.entities import LoggedModel
from mlflow.models import Model as MlflowModel
from mlflow.models import ModelSignature
from mlflow.types.schema import AnyType, ColSpec, ParamSchema, ParamSpec, Schema

import bp
from bp_pipelines import errors, inference, machine, serial, storage
from bp_pipelines.environment import environment
from bp_pipelines.exporting.weights import model_files
from bp_pipelines.inference import isolation
from bp_pipelines.inference.encoder import ArrayInputs
from bp_pipelines.inference.features import Column
from bp_pipelines.inference.predictor import Predictor
from bp_pipelines.records.stored import Stored
from bp_pipelines.reporting import markdown
from bp_pipelines.reporting.blocks import Block, Grid

_REQUIREMENTS = (
    "mlflow",
    "narwhals",
    "numpy",
    "pandas",
    "pyarrow",
    "pydantic",
    "safetensors",
    "scipy",
    "threadpoolctl",
)
_BASE_MODULES = (errors, machine, serial, storage)  # that inference imports
_MOST_DESCRIBED = 50  # columns
_ENTRY = """\
import json
from pathlib import Path

import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.protos.databricks_pb2 import INVALID_PARAMETER_VALUE
from mlflow.pyfunc import PythonModel

from {package}.bp_pipelines.errors import InputError
from {package}.bp_pipelines.inference.predictor import Predictor


class BadInput(MlflowException, ValueError):
    '''The MLflow server passes on the message of its own exceptions only.'''


class BpModel(PythonModel):
    def load_context(self, context):
        def read(name):
            return Path(context.artifacts[name]).read_bytes()

        self.predictor = Predictor.load(lambda name: json.loads(read(name)), read)
        self.output = (context.model_config or {{}}).get("output", "table")
        if self.output not in ("table", "prediction"):
            raise BadInput(f"output is table or prediction, and not {{self.output}}", INVALID_PARAMETER_VALUE)

    def predict(self, context, model_input: pd.DataFrame, params=None):
        try:
            asked = {{name: (params or {{}}).get(name) or None for name in ("interval", "reasons")}}
            table = self.predictor.predict(model_input, **asked)
        except InputError as error:
            raise BadInput(str(error), INVALID_PARAMETER_VALUE) from None
        if self.output == "table":
            return table
        return table["prediction"].to_numpy() if "prediction" in table else table.filter(regex="^prediction").to_numpy()


set_model(BpModel())
"""


def carried_code() -> dict[str, bytes]:
    """The files of a model's own package. The two top-level `__init__.py` are left out: they load what it lacks."""
    core, pipeline = Path(bp.__file__).parent, Path(errors.__file__).parent
    modules = [*Path(inference.__file__).parent.glob("*.py"), *(Path(each.__file__ or "") for each in _BASE_MODULES)]
    paths = {f"bp/{path.name}": path for path in core.glob("*.py") if path.name != "__init__.py"}
    paths |= {f"bp_pipelines/{path.relative_to(pipeline).as_posix()}": path for path in modules}
    return {name: path.read_bytes() for name, path in (paths | {"__init__.py": Path(isolation.__file__)}).items()}


def _write_files(folder: Path, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def _write_code(folder: Path) -> Path:
    """Under a name made from its content, so that it meets neither an installed bp nor another model's copy."""
    code = carried_code()
    package = folder / f"bp_model_{hashlib.sha256(repr(sorted(code.items())).encode()).hexdigest()[:12]}"
    _write_files(package, code)
    return package


@contextmanager
def _importable(folder: Path) -> Iterator[None]:
    before = list(sys.path)
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path[:] = before


def _values(column: Column) -> str:
    """A few common levels, or the range."""
    if column.category:
        levels = [level[:16] for level in column.category.levels if level]
        return ", ".join(levels[:3]) + (f" and {len(levels) - 3:,} more" if len(levels) > 3 else "")
    if column.words:
        return f"{column.words.width:,} terms"
    ends = [end for end in (column.meaning.lowest, column.meaning.highest) if end is not None]
    return " to ".join(str(np.datetime64(int(e), "D")) if column.meaning.kind == "date" else f"{e:,.6g}" for e in ends)


def _signature_and_example(predictor: Predictor, padded: list[str]) -> tuple[ModelSignature, Any]:
    example = predictor.typical_row()
    kinds = {"b": "boolean", "i": "long", "f": "double"}
    outputs: list[Any] = [
        ColSpec(kinds.get(dtype.kind, "string"), name) for name, dtype in predictor.predict(example).dtypes.items()
    ]
    # Any stricter type would refuse what pandas gives: a column of integers is floats as soon as it has a gap.
    either_way = {name.strip() for name in padded}
    inputs: list[Any] = [
        ColSpec(AnyType(), name, name.strip() not in either_way) for name in (*example.columns, *padded)
    ]
    if isinstance(predictor.inputs, ArrayInputs):  # without names, so that a bare array is taken too
        inputs, example = [ColSpec(AnyType()) for _ in inputs], example.to_numpy()
    params = [] if predictor.target.labels else [ParamSpec("interval", "double", 0.0)]  # 0 is none
    return ModelSignature(
        Schema(inputs), Schema(outputs), ParamSchema([*params, ParamSpec("reasons", "long", 0)])
    ), example


class Packager:
    def __init__(self, stored: Stored, data: storage.Json) -> None:
        """`data` is the data.json of the run, or of any of the ensemble's."""
        self._predictor = Predictor.load(stored.document, stored.read)
        self.files = model_files(self._predictor)  # in today's format, which is the one that the carried code reads
        layout = ((data["reading"] or {}).get("main") or {}).get("layout", {})
        header = [*layout.get("names", []), *layout.get("padded", [])]
        # pandas keeps the spaces around a name in a header, and bp does not.
        self._padded = [
            name for name in header if name != name.strip() and name.strip() in self._predictor.inputs.names
        ]

    def _columns(self) -> list[Column]:
        return [] if isinstance(inputs := self._predictor.inputs, ArrayInputs) else inputs.columns

    def description(self) -> str:
        predictor, target = self._predictor, self._predictor.target
        what = f"one of {', '.join(target.labels[:20])}" if target.labels else "a number"
        said: list[Block] = [f"It predicts {target.name}: {what}. It is the mean of {len(predictor.members)} networks."]
        if (positive := predictor.decision.positive) is not None and predictor.decision.threshold is not None:
            said.append(
                f"A row is called {target.labels[positive]} from a probability of {predictor.decision.threshold:.4g}."
            )
        rows = [(each.name, each.meaning.kind, _values(each)) for each in self._columns()[:_MOST_DESCRIBED]]
        said.append(f"It takes {len(predictor.inputs.names):,} columns.")
        return markdown.document([*said, Grid(["column", "kind", "in training"], rows)] if rows else said)

    def save(self, folder: Path, run_id: str, logged: LoggedModel | None) -> Path:
        """Returns the model's folder, which is within this one."""
        signature, example = _signature_and_example(self._predictor, self._padded)
        ids: Any = {"model_uuid": logged.model_id, "model_id": logged.model_id} if logged else {}
        # MLflow tries the code out. Left alone, it also copies a uv project's own files into the model.
        with _importable(folder), environment(MLFLOW_UV_AUTO_DETECT="false"):
            package, files = _write_code(folder), self.files
            _write_files(folder, files | {"model.py": _ENTRY.format(package=package.name).encode()})
            mlflow.pyfunc.save_model(
                folder / "model",
                mlflow_model=MlflowModel(logged.artifact_location if logged else "model", run_id, **ids),
                python_model=str(folder / "model.py"),
                code_paths=[str(package)],
                artifacts={name: str(folder / name) for name in files},
                signature=signature,
                input_example=example,
                pip_requirements=[f"{name}=={version(name)}" for name in _REQUIREMENTS],
                metadata={"column_kinds": {each.name: each.meaning.kind for each in self._columns()}},
                model_config={"output": "table"},
            )
        for compiled in list(folder.rglob("__pycache__")):
            shutil.rmtree(compiled)
        return folder / "model"
