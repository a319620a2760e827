# Section 6.3 of "On Combining Bags to Better Learn from Label Proportions", on MovieLens 20M.
# The format supplies the label (4 stars or more), the genome scores as features, `date` and `month`.
data: {path: ml-20m, format: movielens}
derived:
  slot: {from: timestamp, modulo: 5}
bags:
  - keys: [date, slot]
    min_size: 50
    max_size: 2500
    distributions: {by: month, count: 12}
proxy: {column: genres, buckets: 50, split: 5}
solve: {balance: true, diagonal_penalty: 101, off_diagonal_penalty: 1}
model: {type: mlp, hidden: [64]}
train:
  method: genbags
  residuals: raw
  weights: gaussian
  tuples: 4
  draws: 60
  epochs: 20
  min_steps: 0
  learning_rate: 0.001
  penalty: 0
compare: {methods: [bag_l2, bag_kl, genbags, genbags_l1, supervised], last_epochs: 10}
