name: flux
config: {topology.workers: 2}
spouts:
  - {id: words, className: org.apache.storm.testing.TestWordSpout, parallelism: 2}
bolts:
  - {id: counts, className: org.apache.storm.testing.TestWordCounter, parallelism: 2}
streams:
  - {from: words, to: counts, grouping: {type: FIELDS, args: [word]}}
