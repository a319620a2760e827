import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def shop():
    """Synthetic visits with a planted label. Treat as read-only."""
    random, rows = np.random.default_rng(0), 6000
    store = random.zipf(1.4, rows) % 40
    visits = pd.DataFrame(
        {
            "id": [f"{number:05}" for number in range(rows)],
            "store": store,
            "week": random.integers(1, 7, rows),
            "device": np.array(["phone", "tablet", "desktop", "tv"])[
                (store + random.binomial(3, 0.3, rows)) % 4
            ],
            "page": [f"page-{number}" for number in random.zipf(1.3, rows) % 300],
            "price": np.round(random.lognormal(store % 5 / 2, 0.6), 2),
        }
    )
    logit = 1.5 * (visits.device == "phone") - 1.2 * np.log(visits.price) + 0.3
    visits["bought"] = (random.random(rows) < 1 / (1 + np.exp(-logit))).astype(int)
    return visits
