package ardea.bench;

import ardea.bench.Clicks.Click;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.time.Duration;
import java.util.Properties;
import java.util.concurrent.CountDownLatch;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.Suppressed;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.state.Stores;
import tools.jackson.databind.ObjectReader;
import tools.jackson.databind.json.JsonMapper;

/**
 * Kafka Streams from Kafka to Kafka, exactly once. The input is keyed by page, so nothing is
 * repartitioned, and each of its two partitions ends with an amount below zero.
 */
public final class StreamsPeer {
  private static final ObjectReader JSON = new JsonMapper().readerFor(Click.class);
  private static final Serde<Click> CLICK =
      Serdes.serdeFrom((_, _) -> null, (_, bytes) -> JSON.readValue(bytes));
  private static final Serde<long[]> TOTAL =
      Serdes.serdeFrom(
          (_, total) -> ByteBuffer.allocate(16).putLong(total[0]).putLong(total[1]).array(),
          (_, bytes) -> {
            ByteBuffer total = ByteBuffer.wrap(bytes);
            return new long[] {total.getLong(), total.getLong()};
          });

  /** Runs the job twice, and reports the second pass. */
  public static void main(String[] args) throws Exception {
    Arguments arguments = Arguments.parse(args, Clicks.USAGE, "kafka");
    for (String topic : Clicks.TOPICS) {
      Properties settings = new Properties();
      settings.put("application.id", "streams-" + System.nanoTime());
      settings.put("bootstrap.servers", arguments.first());
      settings.put("processing.guarantee", "exactly_once_v2");
      settings.put("commit.interval.ms", "1000");
      settings.put("num.stream.threads", "2");
      settings.put("statestore.cache.max.bytes", "268435456");
      settings.put("max.poll.records", "5000");
      settings.put("state.dir", Files.createTempDirectory("streams-peer").toString());
      settings.putAll(arguments.settings());
      CountDownLatch ends = new CountDownLatch(2);
      StreamsBuilder job = job(topic, Clicks.output(topic, arguments), ends);
      System.gc();
      Stopwatch stopwatch = new Stopwatch();
      try (KafkaStreams streams = new KafkaStreams(job.build(), settings)) {
        streams.start();
        ends.await();
      }
      System.out.println("{" + stopwatch.read() + "}");
    }
  }

  private static StreamsBuilder job(String in, String out, CountDownLatch ends) {
    StreamsBuilder job = new StreamsBuilder();
    Duration grace = Duration.ofSeconds(1);
    var store = Stores.inMemoryWindowStore("sums", Clicks.WINDOW.plus(grace), Clicks.WINDOW, false);
    job.stream(
            in,
            Consumed.with(Serdes.String(), CLICK)
                .withTimestampExtractor((record, _) -> ((Click) record.value()).ts))
        .filter(
            (_, click) -> {
              if (click.amount < 0) {
                ends.countDown();
              }
              return click.amount > 0;
            })
        .groupByKey()
        .windowedBy(TimeWindows.ofSizeAndGrace(Clicks.WINDOW, grace))
        .aggregate(
            () -> new long[2],
            (_, click, total) -> new long[] {total[0] + 1, total[1] + click.amount},
            Materialized.<String, long[]>as(store)
                .withKeySerde(Serdes.String())
                .withValueSerde(TOTAL))
        .suppress(Suppressed.untilWindowCloses(Suppressed.BufferConfig.unbounded()))
        .toStream()
        .map((at, sum) -> KeyValue.pair(at.key(), Clicks.row(at.key(), at.window().start(), sum)))
        .to(out, Produced.with(Serdes.String(), Serdes.ByteArray()));
    return job;
  }
}
