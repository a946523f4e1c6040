"""A run's data files as MLflow's data set inputs."""

import json

from mlflow.entities import Dataset, DatasetInput, InputTag

from bp_pipelines.records.data_summary import DataSummary

_TYPES = {"number": "double", "boolean": "boolean", "date": "datetime"}
_CONTEXTS = {"train": "training", "valid": "validation", "test": "test"}
_MOST_COLUMNS = 300  # so that the schema fits any server's database


def inputs_of(summary: DataSummary) -> list[DatasetInput]:
    kinds = list(summary.kinds.items())[:_MOST_COLUMNS]
    columns = [{"name": name[:100], "type": _TYPES.get(kind, "string"), "required": False} for name, kind in kinds]
    schema = json.dumps({"mlflow_colspec": columns}, ensure_ascii=False) if columns else None
    inputs = []
    for file in summary.files:
        kind, source = "local" if file.path else "code", json.dumps({"uri": file.path} if file.path else {"tags": {}})
        profile = json.dumps({"num_rows": file.rows})
        dataset = Dataset(file.name[:500], file.sha256[:16], kind, source, schema, profile)
        inputs.append(DatasetInput(dataset, [InputTag("mlflow.data.context", _CONTEXTS[file.part])]))
    return inputs
