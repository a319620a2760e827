"""What kind of label a row has, and what follows from that for a total of labels."""

from llp_core.families.classes import Binary, Categorical
from llp_core.families.family import Family

__all__ = ["Family", "family_of"]


def family_of(outputs: int) -> Family:
    """Two classes have one output, for the second (positive) class. More classes have one each."""
    return Binary() if outputs == 1 else Categorical()
