"""Models, which turn encoded rows into logits. A model's parameters are read only inside this package."""

from typing import Final, Literal

ModelType = Literal["linear", "trees", "mlp", "keras"]
LINEAR: Final = "linear"
TREES: Final = "trees"
MLP: Final = "mlp"
KERAS: Final = "keras"
DESCRIPTIONS = {
    LINEAR: "a linear model",
    TREES: "a linear model plus trees",
    MLP: "an MLP",
    KERAS: "your own network",
}
