bags:
- keys:
  - shop
  report:
    count: sold
    path: sold/{window:%Y-%m}.csv
data:
  path: rows/{window:%Y-%m}.csv
features:
  buckets: 4
  categorical:
  - kind
  numeric:
  - size
proxy:
  column: kind
train:
  method: joint
