# A convolutional network on Fashion-MNIST, from the class counts of random bags of 128 pictures.
# `genbags reproduce fashion-mnist` writes the three files and runs this. The training rows have no label.
data: {path: train.parquet}
label: {column: label, classes: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]}
features: {vectors: [pixels]}
bags:
  - keys: [bag]
    report: {path: counts.csv, count: ["0", "1", "2", "3", "4", "5", "6", "7", "8", "9"]}
    distributions: {count: 1}
model: {type: keras, build: "fashion_network.py:build"}
train: {method: joint, epochs: 60, tuples: 4}
evaluate: {path: test.parquet}
