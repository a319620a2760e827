"""The names of the files in a run folder, a comparison and a registry. docs/run-folder.md describes them."""

MANIFEST = "manifest.json"

MARKER = "prepared.json"
ENCODING = "encoding.json"
ITEMS = "items.npy"
BAG_TABLE = "bags.parquet"
MOMENTS = "moments.npz"
REJECTS = "rejects.csv"
PREPARED_FILES = (MARKER, ENCODING, ITEMS, BAG_TABLE, MOMENTS, REJECTS)
SHARD_FOLDERS = BAGS, ROWS, HELD_OUT, LABELLED, LOOKUPS = "bags", "rows", "held_out", "labelled", "lookups"
SHARD_NAME = r"[\d-]+\.(tfrecord|arrow)"

WEIGHTS = "weights.json"
TRAINING = "training.json"
MODEL, NEXT_MODEL = "model", ".next-model"
SCORER, GRAPH = "assets.extra/genbags.npz", "saved_model.pb"  # within a model's folder
METRICS = "metrics.json"
EVALUATION_REJECTS = "evaluation-rejects.csv"
REPORT = "report.html"

COMPARISON, COMPARISON_TABLE = "compare.json", "compare.csv"
INDEX, MODELS, WINDOWS, GATE = "registry.json", "models", "windows", "gate.json"
