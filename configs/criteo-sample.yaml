# The paper's Criteo bags on some tens of thousands of rows: smaller bags, and the defaults for training.
data: {path: ../../shared/data/criteo-kaggle/train.tsv, format: criteo}
bags:
  - keys: [C14, C7]
    min_size: 10
    max_size: 2500
    distributions: {by: C14, count: 5}
proxy: {column: C15, buckets: 50}
train: {method: genbags}
