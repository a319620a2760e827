# A slice of MovieLens 20M in which a few thousand ratings have genome scores: a bag is a day.
data: {path: ../../shared/data/ml-20m-slice, format: movielens}
bags:
  - keys: [date]
    min_size: 3
    distributions: {by: month, count: 4}
proxy: {column: genres, buckets: 20, split: 5}
model: {type: mlp, hidden: [64]}
train: {method: genbags}
