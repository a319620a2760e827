"""Whether the rows' weights count like rows, or are a survey's, for which `selection.sampling` allows."""

import numpy as np

_NEARLY_EVERY_BAG, _FEWEST_BAGS = 0.9, 5
_ROUNDING = 1e-5


def held_by_survey(
    sizes: np.ndarray, rows: np.ndarray, squares: np.ndarray, sampled: bool | None, setting: str
) -> tuple[np.ndarray, list[str]]:
    """`Totals.held`, from each bag's sum of weights, rows and sum of squared weights; and any notice.

    A survey's bag has (sum w)^2 / sum w^2 effective rows (Kish). Unless `sampled` says, weights are a
    survey's only if they are equal and above 1 within nearly every bag, which counts of like rows seldom are.
    """
    several = rows > 1
    is_level = (rows * squares <= sizes**2 * (1 + _ROUNDING)) & (sizes > rows * (1 + _ROUNDING))
    is_evident = several.sum() >= _FEWEST_BAGS and is_level[several].mean() >= _NEARLY_EVERY_BAG
    if not (is_evident if sampled is None else sampled):
        return np.ones(len(sizes)), []
    notice = (
        "The weights are equal and above 1 within nearly every bag, so they are taken as a survey's: the "
        f"rows are a sample of their groups. If each row stands for that many like rows, set {setting}."
    )
    return np.minimum(sizes / squares, 1), [notice] if sampled is None else []
