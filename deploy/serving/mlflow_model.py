"""A genbags model as an MLflow `pyfunc`. docs/serving.md shows how to save and serve it."""

import mlflow
import pandas as pd
from sklearn.base import is_classifier

import genbags


class Scores(mlflow.pyfunc.PythonModel):
    """Gives the columns of `genbags predict`: `score`, or one for each of several classes."""

    def load_context(self, context: mlflow.pyfunc.PythonModelContext) -> None:
        self.model = genbags.load(context.artifacts["model"])

    def predict(self, context: object, model_input: pd.DataFrame, params: object = None) -> pd.DataFrame:
        if not is_classifier(self.model):
            return pd.DataFrame({"score": self.model.predict(model_input)})
        chances = self.model.predict_proba(model_input)
        if len(self.model.classes_) == 2:
            return pd.DataFrame({"score": chances[:, 1]})
        return pd.DataFrame(chances, columns=[f"score_{name}" for name in self.model.classes_])


mlflow.models.set_model(Scores())
