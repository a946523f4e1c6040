"""A small made-up table with a column of each kind."""

import numpy as np
import pandas as pd


def customers(rows=400):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "customer id": [f"C{number:04}" for number in range(rows)],
            "joined": pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(700, size=rows), "D"),
            "income": rng.uniform(900, 90_000, rows).round(2),
            "balance": np.where(rng.random(rows) < 0.1, np.nan, rng.normal(0, 50, rows).round(1)),
            "visits": rng.integers(9, size=rows),
            "city": rng.choice(["Zürich", "New York", "Lima"], rows),
            "active": rng.random(rows) < 0.5,
        }
    )
    risk = frame.visits / 2 - frame.income / 20_000 + (frame.city == "Lima") + rng.normal(0, 0.7, rows)
    return frame.assign(churn=np.where(risk > 0, "yes", "no"))
