"""The published figures, as printed, misprints included. Each experiment has a CSV file here.

- scenarios, criteo, movielens: "On Combining Bags to Better Learn from Label Proportions" (Saket, Raghuveer
  and Ravindran, 2022).
- mean-map: the slides of "Estimating Labels from Label Proportions" (Quadrianto, Smola, Caetano and Le).
- adult: the best of each cell in "A Unified Approach to Count-Based Weakly Supervised Learning" (Shukla,
  Zeng, Ahmed and Van den Broeck, 2023).
- elections: fastei's method mvn_pdf_sym, in the supplement to "An Accurate, Fast, and Scalable Ecological
  Inference Algorithm for the RxC Case" (Ubilla, Hermosilla and Thraves).
- fashion-mnist: LLP-PVC (Ma, Wang, Li, Niu and Sugiyama, 2026), as a third party's notes give it.
"""

from importlib.resources import files

import pandas as pd


def published(experiment: str) -> pd.DataFrame:
    with (files(__name__) / f"{experiment}.csv").open("rb") as file:
        return pd.read_csv(file, dtype={"published": float, "published_spread": float})
