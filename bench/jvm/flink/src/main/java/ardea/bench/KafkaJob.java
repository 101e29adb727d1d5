package ardea.bench;

import ardea.bench.Clicks.Click;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.AggregateFunction;
import org.apache.flink.api.common.serialization.AbstractDeserializationSchema;
import org.apache.flink.api.common.serialization.SerializationSchema;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.windowing.WindowFunction;
import org.apache.flink.streaming.api.windowing.assigners.TumblingEventTimeWindows;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;
import org.apache.flink.util.Collector;
import org.apache.flink.util.FileUtils;
import tools.jackson.databind.ObjectReader;
import tools.jackson.databind.json.JsonMapper;

/** From Kafka to Kafka, exactly once: parses JSON, filters, and sums over windows. */
final class KafkaJob {
  private static final ObjectReader JSON = new JsonMapper().readerFor(Click.class);

  /** Runs the job twice on a mini cluster, and reports the second pass. */
  static void run(Arguments arguments) throws Exception {
    Path folder = Files.createTempDirectory("flink-peer");
    Configuration config = FlinkPeer.checkpointed(folder);
    config.setString("restart-strategy.type", "none");
    arguments.settings().forEach(config::setString);
    try {
      for (String topic : Clicks.TOPICS) {
        var env = StreamExecutionEnvironment.createLocalEnvironment(2, config);
        add(env, arguments.first(), topic, Clicks.output(topic, arguments));
        System.gc();
        Stopwatch stopwatch = new Stopwatch();
        env.execute();
        System.out.println("{" + stopwatch.read() + "}");
      }
    } finally {
      FileUtils.deleteDirectoryQuietly(folder.toFile());
    }
  }

  private static void add(StreamExecutionEnvironment env, String brokers, String in, String out) {
    KafkaSource<Click> source =
        KafkaSource.<Click>builder()
            .setBootstrapServers(brokers)
            .setTopics(in)
            .setGroupId("flink")
            .setProperty("isolation.level", "read_committed")
            .setProperty("max.poll.records", "5000")
            .setBounded(OffsetsInitializer.latest())
            .setValueOnlyDeserializer(new Parse())
            .build();
    KafkaSink<byte[]> sink =
        KafkaSink.<byte[]>builder()
            .setBootstrapServers(brokers)
            .setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE)
            .setTransactionalIdPrefix("flink-" + System.nanoTime())
            .setProperty("transaction.timeout.ms", "600000")
            .setRecordSerializer(
                KafkaRecordSerializationSchema.<byte[]>builder()
                    .setTopic(out)
                    .setValueSerializationSchema(new Bytes())
                    .build())
            .build();
    WatermarkStrategy<Click> time =
        WatermarkStrategy.<Click>forBoundedOutOfOrderness(Duration.ofSeconds(1))
            .withTimestampAssigner((click, _) -> click.ts);
    env.fromSource(source, time, in, Types.POJO(Click.class))
        .filter(click -> click.amount > 0)
        .keyBy(click -> click.page, Types.STRING)
        .window(TumblingEventTimeWindows.of(Clicks.WINDOW))
        .aggregate(new Sum(), new Format())
        .sinkTo(sink);
  }

  private static final class Parse extends AbstractDeserializationSchema<Click> {
    @Override
    public Click deserialize(byte[] message) {
      return JSON.readValue(message);
    }
  }

  private static final class Bytes implements SerializationSchema<byte[]> {
    @Override
    public byte[] serialize(byte[] row) {
      return row;
    }
  }

  private static final class Sum implements AggregateFunction<Click, long[], long[]> {
    @Override
    public long[] createAccumulator() {
      return new long[2];
    }

    @Override
    public long[] add(Click click, long[] total) {
      total[0]++;
      total[1] += click.amount;
      return total;
    }

    @Override
    public long[] getResult(long[] total) {
      return total;
    }

    @Override
    public long[] merge(long[] one, long[] other) {
      return new long[] {one[0] + other[0], one[1] + other[1]};
    }
  }

  private static final class Format implements WindowFunction<long[], byte[], String, TimeWindow> {
    @Override
    public void apply(String page, TimeWindow span, Iterable<long[]> sums, Collector<byte[]> out) {
      out.collect(Clicks.row(page, span.getStart(), sums.iterator().next()));
    }
  }
}
