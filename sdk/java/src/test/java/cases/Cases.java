package cases;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.ArrayList;
import java.util.List;
import java.util.SplittableRandom;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.apache.storm.Config;
import org.apache.storm.LocalCluster;
import org.apache.storm.StormSubmitter;
import org.apache.storm.generated.StormTopology;
import org.apache.storm.kafka.spout.KafkaSpout;
import org.apache.storm.kafka.spout.KafkaSpoutConfig;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.tuple.Values;
import org.apache.storm.utils.Utils;

/** The topologies of the tests, by name. Each adds what it sees to the file in {@code NOTES}. */
public final class Cases {
  private static final Path NOTES = Path.of(System.getenv().getOrDefault("NOTES", "notes"));
  private static final Bolt ACK = new Bolt((self, tuple) -> self.out.ack(tuple));

  private final TopologyBuilder builder = new TopologyBuilder();
  private final Config conf = new Config();

  static void note(Object... words) {
    String line = Stream.of(words).map(String::valueOf).collect(Collectors.joining(" ")) + "\n";
    try {
      Files.writeString(NOTES, line, StandardOpenOption.CREATE, StandardOpenOption.APPEND);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  /** Whether the test has made a file of this name. */
  private static boolean has(String name) {
    return Files.exists(NOTES.resolveSibling(name));
  }

  private void chain(Spout spout, Bolt.Body body) {
    builder.setSpout("numbers", spout);
    builder.setBolt("work", new Bolt(body)).setNumTasks(3).shuffleGrouping("numbers");
  }

  private void threads() {
    chain(
        new Spout(1),
        (self, tuple) -> {
          List<Thread> threads = new ArrayList<>();
          for (int first : IntStream.range(0, 10).map(it -> it * 1000).toArray()) {
            IntStream own = IntStream.range(first, first + 1000);
            Runnable emit = () -> own.forEach(n -> self.out.emit(tuple, new Values(n)));
            threads.add(Thread.ofPlatform().start(emit));
          }
          Thread.ofPlatform()
              .start(
                  () -> {
                    while (threads.stream().anyMatch(Thread::isAlive)) {
                      Utils.sleep(100);
                    }
                    self.out.ack(tuple);
                    Utils.sleep(100);
                    self.out.emit(new Values(10_000));
                  });
        });
    Bolt sink =
        new Bolt(
            (self, tuple) -> {
              note("got", tuple.getValue(0));
              Thread.ofVirtual().start(() -> self.out.ack(tuple));
            });
    builder.setBolt("sink", sink).shuffleGrouping("work");
    conf.setNumWorkers(2);
  }

  /** Each tuple doubles on every round, between two bolts and back to the one itself. */
  private void cycle() {
    Bolt twice =
        new Bolt(
            (self, tuple) -> {
              if (tuple.getInteger(0) < 8) {
                self.out.emit(tuple, new Values(tuple.getInteger(0) + 1));
                self.out.emit(tuple, new Values(tuple.getInteger(0) + 1));
              }
              self.out.ack(tuple);
            });
    builder.setSpout("numbers", new Spout(1));
    builder.setBolt("ping", twice).shuffleGrouping("numbers").shuffleGrouping("pong");
    builder.setBolt("pong", twice).shuffleGrouping("ping").shuffleGrouping("pong");
    conf.setNumWorkers(2);
  }

  /** Any value. Kryo encodes the last two kinds, and then the whole tuple. */
  private static Object value(int seed) {
    SplittableRandom random = new SplittableRandom(seed);
    int[] text = random.ints(random.nextInt(200), 0, 1 << random.nextInt(6, 18)).toArray();
    return switch (random.nextInt(6)) {
      case 0 -> null;
      case 1 -> new String(text, 0, text.length);
      case 2 -> Long.valueOf(random.nextLong() >> random.nextInt(64));
      case 3 -> Integer.valueOf(random.nextInt() >> random.nextInt(32));
      case 4 -> Double.valueOf(random.nextGaussian());
      default -> new ArrayList<>(List.of(seed, "a"));
    };
  }

  /** A task in each worker acks only what is as it was sent. */
  private void values() {
    builder.setSpout(
        "numbers",
        new Spout(1000, (self, n) -> self.out.emit(new Values(n, value(n), value(~n)), n)));
    Bolt.Body compare =
        (self, tuple) -> {
          int n = tuple.getInteger(0);
          if (new Values(n, value(n), value(~n)).equals(tuple.getValues())) {
            self.out.ack(tuple);
          } else {
            self.out.fail(tuple);
          }
        };
    builder.setBolt("work", new Bolt(compare), 2).allGrouping("numbers");
    conf.setNumWorkers(2);
  }

  private void flood() {
    Spout.Body all =
        (self, _) -> {
          IntStream.range(1, 50_000).forEach(self::emit);
          self.out.emit(new Values(0, "long".repeat(1 << 20), null), 0);
        };
    chain(new Spout(1, all), (self, tuple) -> self.out.ack(tuple));
    conf.setMaxSpoutPending(10);
    conf.setNumWorkers(2);
  }

  /** Of each task's tuples, 0 is abandoned, 1 takes most of the timeout, and 2 far longer. */
  private void timeouts() {
    builder.setSpout("numbers", new Spout(3)).setNumTasks(4);
    Bolt.Body late =
        (self, tuple) -> {
          int n = tuple.getInteger(0);
          Runnable hold =
              () -> {
                for (int left = n == 1 ? 4 : 20; left > 0; left--) {
                  Utils.sleep(250);
                  if (n == 2) {
                    self.out.resetTimeout(tuple);
                  }
                }
                self.out.ack(tuple);
              };
          Thread.ofPlatform().start(n == 0 ? () -> {} : hold);
        };
    builder.setBolt("late", new Bolt(late)).shuffleGrouping("numbers");
    conf.setMessageTimeoutSecs(3);
  }

  private void kafka(String broker) {
    var settings = KafkaSpoutConfig.builder(broker, "in").setProp("group.id", "storm");
    builder.setSpout("kafka", new KafkaSpout<>(settings.setOffsetCommitPeriodMs(200).build()), 2);
    Bolt.Body judge =
        (self, tuple) -> {
          boolean fails = !has("mend");
          note(fails ? "failed" : "got", tuple.getValueByField("value"));
          Thread.sleep(1);
          if (fails) {
            self.out.fail(tuple);
          } else {
            self.out.ack(tuple);
          }
        };
    builder.setBolt("judge", new Bolt(judge)).shuffleGrouping("kafka");
  }

  private void build(String[] arguments) {
    switch (arguments[0]) {
      case "meaning" -> Meaning.build(builder, conf);
      case "threads" -> threads();
      case "cycle" -> cycle();
      case "values" -> values();
      case "flood" -> flood();
      case "timeouts" -> timeouts();
      case "kafka" -> kafka(arguments[1]);
      case "endless" -> {
        chain(
            new Spout(Integer.MAX_VALUE).replaying(),
            (self, tuple) -> {
              if (Files.deleteIfExists(NOTES.resolveSibling("exit"))) {
                System.exit(3);
              }
              Thread.sleep(has("slow") ? 20 : 0);
              self.out.ack(tuple);
            });
        conf.setMaxSpoutPending(1000);
        conf.setNumWorkers(2);
      }
      case "kryo" -> {
        chain(new Spout(1, (self, n) -> self.out.emit(new Values(n, new Object(), 0))), null);
        conf.setNumWorkers(2);
      }
      case "throws" -> chain(new Spout(1), (_, tuple) -> tuple.getValueByField("nope"));
      case "orphan" -> {
        builder.setSpout("numbers", new Spout(1));
        builder.setBolt("work", ACK).shuffleGrouping("nobody");
      }
      default -> chain(new Spout(100), (self, tuple) -> self.out.ack(tuple));
    }
  }

  /** Takes the name of a topology. */
  public static void main(String[] arguments) throws Exception {
    Cases cases = new Cases();
    cases.build(arguments);
    StormTopology topology = cases.builder.createTopology();
    if (arguments[0].equals("local")) {
      try (LocalCluster cluster = new LocalCluster()) {
        cluster.submitTopology("local", cases.conf, topology);
        long acked = 0;
        while (acked < 100) {
          var spout = cluster.getTopologyInfoByName("local").get_executors().getFirst();
          var counts = spout.get_stats().get_specific().get_spout().get_acked();
          acked = counts.get(":all-time").get("default");
        }
        System.out.println(acked + " acked, " + cluster.getTopologySummaries().size() + " running");
      }
    } else if (!arguments[0].equals("nothing")) {
      StormSubmitter.submitTopology(arguments[0], cases.conf, topology);
    }
  }
}
