# Topology settings for each word count, and for the two profiles of the latency workload.
wordcount: &wordcount
  topology.workers: 1
  topology.acker.executors: 0
  topology.disable.loadaware.messaging: true
  topology.stats.sample.rate: 0.0005
  topology.executor.receive.buffer.size: 8192
  topology.producer.batch.size: 1000
  topology.batch.flush.interval.millis: 10
  # With more executors than cores, parking beats spinning.
  topology.bolt.wait.strategy: org.apache.storm.policy.WaitStrategyPark
  topology.bolt.wait.park.microsec: 1000
  topology.backpressure.wait.strategy: org.apache.storm.policy.WaitStrategyPark
  topology.backpressure.wait.park.microsec: 1000
  topology.worker.gc.childopts: >-
    -Xms4g -Xmx4g -Xmn3g -XX:+UseParallelGC -XX:+UseTransparentHugePages -XX:+AlwaysPreTouch

wordcount-acked: &acked
  <<: *wordcount
  topology.acker.executors: 1
  topology.max.spout.pending: 2000
  topology.executor.receive.buffer.size: 32768
  topology.producer.batch.size: 100
  topology.batch.flush.interval.millis: 1

throughput: *acked

latency:
  <<: *acked
  topology.producer.batch.size: 1
  topology.spout.wait.strategy: org.apache.storm.policy.WaitStrategyPark
  topology.spout.wait.park.microsec: 1
  topology.bolt.wait.park.microsec: 1

# For the jar that runs on both engines. It has up to two workers, and may pass lines on whole.
jar: &jar
  <<: *wordcount
  topology.transfer.batch.size: 1000
  topology.transfer.buffer.size: 8192
  topology.worker.gc.childopts: >-
    -Xms2g -Xmx2g -Xmn1g -XX:+UseParallelGC -XX:+UseTransparentHugePages -XX:+AlwaysPreTouch

jar-acked:
  <<: *jar
  topology.acker.executors: null
  topology.executor.receive.buffer.size: 32768
  topology.producer.batch.size: 100
  topology.transfer.batch.size: 100
  topology.batch.flush.interval.millis: 1
