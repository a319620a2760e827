# The rows that this run was made from are gone, as they would be on another machine.
data: {path: rows.parquet, weight: visits}
label: {column: bought}
derived:
  weekday: {from: day, take: weekday}
features:
  categorical: [device, weekday]
  numeric: [price]
  text: [query]
  lists: [tags]
  vectors: [taste]
  buckets: 4
bags:
  - {keys: [store], min_size: 5, distributions: {count: 2}}
  - {keys: [day, device], simulate: {rounded: {to: 3, random: true}}}
proxy: {column: device}
train: {method: joint}
