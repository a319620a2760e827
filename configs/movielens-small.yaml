# MovieLens latest-small, which has no tag genome: a movie's features are its genres and its id.
data: {path: ../../shared/data/ml-latest-small, format: movielens}
derived:
  slot: {from: timestamp, modulo: 5}
features: {categorical: [movieId]}
bags:
  - keys: [date, slot]
    min_size: 5
    max_size: 2500
    distributions: {by: month, count: 12}
proxy: {column: genres, buckets: 50, split: 5}
train: {method: genbags}
