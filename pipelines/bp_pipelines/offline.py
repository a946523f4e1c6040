"""Switches that keep Ray and MLflow from calling out. They are read at import, so they are set before it."""

import os

SWITCHES = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_DISABLE_AGENT_HINT": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # else Ray uploads the working folder under `uv run`
}


def switch_off_outside_calls() -> None:
    for name, value in SWITCHES.items():
        os.environ.setdefault(name, value)
