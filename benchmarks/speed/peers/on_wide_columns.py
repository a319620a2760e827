"""A column of text or vectors in memory, from Parquet to a test AUC or to a file of scores.

`fit` and `predict` are scikit-learn's, which is given the row labels. `estimator` is ours, on the totals.
"""

import pickle
import sys
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline


def cells_of(table: pa.Table) -> Any:
    cells = table["cells"]
    return (
        cells.to_pylist() if is_text else cells.combine_chunks().flatten().to_numpy().reshape(len(cells), -1)
    )


work, folder = sys.argv[1], Path(sys.argv[2])
rows, test = pq.read_table(folder / "rows.parquet"), pq.read_table(folder / "test.parquet")
is_text = pa.types.is_string(rows["cells"].type)
if work == "predict":
    model = pickle.loads(Path(sys.argv[3]).read_bytes())
    pq.write_table(pa.table({"score": model.predict_proba(cells_of(rows))[:, 1]}), f"{sys.argv[3]}.parquet")
elif work == "fit":
    model = make_pipeline(*([TfidfVectorizer(min_df=5)] if is_text else []), LogisticRegression())
    Path(sys.argv[3]).write_bytes(pickle.dumps(model.fit(cells_of(rows), rows["label"].to_numpy())))
    print(f"AUC {roc_auc_score(test['label'], model.decision_function(cells_of(test))):.4f}")
else:
    from genbags import LLPClassifier

    counts = pd.read_csv(folder / "report.csv", index_col="product")["label_sum"]
    model = LLPClassifier().fit(rows.select(["cells"]), rows["product"], counts)
    print(f"AUC {roc_auc_score(test['label'], model.decision_function(test)):.4f}")
