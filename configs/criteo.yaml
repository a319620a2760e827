# Section 6.2 of "On Combining Bags to Better Learn from Label Proportions", on Criteo's Kaggle data.
# The format supplies the paper's label and its 28 features.
data: {path: criteo/train.txt, format: criteo}
features: {min_count: 1, too_many_values: drop, missing: mean}
bags:
  - keys: [C14, C7]
    min_size: 50
    max_size: 2500
    distributions: {by: C14, count: 5}
proxy: {column: C15, buckets: 50}
solve: {balance: false, diagonal_penalty: 101, off_diagonal_penalty: 1}
model: {type: linear}
train:
  method: genbags
  residuals: raw
  weights: gaussian
  tuples: 8
  draws: 25
  epochs: 20
  min_steps: 0
  learning_rate: 0.001
  penalty: 0
compare: {methods: [bag_l2, bag_kl, genbags, genbags_l1, supervised], last_epochs: 10}
