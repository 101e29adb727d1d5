package ardea.bench;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.storm.Config;
import org.apache.storm.StormSubmitter;
import org.apache.storm.generated.KillOptions;
import org.apache.storm.spout.SpoutOutputCollector;
import org.apache.storm.task.OutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.topology.base.BaseRichBolt;
import org.apache.storm.topology.base.BaseRichSpout;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;
import org.apache.storm.utils.NimbusClient;
import org.apache.storm.utils.Utils;

/**
 * A jar that knows only storm-client, for Storm and for Ardea alike. Its spout warms up, is timed,
 * and then repeats a marker. Each last bolt answers that with a file, which the main class adds up.
 */
public final class JarTopology {
  private static final String END = "end";
  private static final long SECOND = 1_000_000_000;

  /** Takes the workload, the corpus, the seconds to be timed, a profile and Storm's settings. */
  public static void main(String[] args) throws Exception {
    Arguments arguments = Arguments.parse(args, "words|lines CORPUS SECONDS", "words", "lines");
    final boolean splits = arguments.workload().equals("words");
    Map<String, Object> conf = StormPeer.settings(arguments.take("profile", ""), arguments);
    Path folder = Files.createTempDirectory("storm-jar");
    conf.putAll(Map.of("corpus", arguments.first(), "folder", folder.toString()));
    boolean isAcked = !Objects.equals(conf.get(Config.TOPOLOGY_ACKER_EXECUTORS), 0);
    TopologyBuilder builder = new TopologyBuilder();
    builder.setSpout("lines", new Lines(Long.parseLong(arguments.second()), isAcked));
    builder
        .setBolt("split", new Splitter(splits), WordCount.PARALLELISM)
        .shuffleGrouping("lines")
        .allGrouping("lines", END);
    var last = builder.setBolt("count", new Counter(splits), WordCount.PARALLELISM);
    last.allGrouping("split", END);
    if (splits) {
      last.fieldsGrouping("split", new Fields("text"));
    } else {
      last.shuffleGrouping("split");
    }
    StormSubmitter.submitTopology("jar", conf, builder.createTopology());
    long[] sums = new long[5];
    for (int index = 0; index < WordCount.PARALLELISM; index++) {
      Path file = folder.resolve(Integer.toString(index));
      while (!Files.exists(file)) {
        Thread.sleep(200);
      }
      long[] own = Stream.of(Files.readString(file).split(" ")).mapToLong(Long::valueOf).toArray();
      Arrays.setAll(sums, at -> at < 2 ? own[at] : sums[at] + own[at]);
    }
    Utils.forceDelete(folder.toString());
    try (var nimbus = NimbusClient.Builder.withConf(Utils.readStormConfig()).build()) {
      KillOptions atOnce = new KillOptions();
      atOnce.set_wait_secs(0);
      nimbus.getClient().killTopologyWithOpts("jar", atOnce);
    }
    System.out.printf(
        "{\"lines\":%d,\"timed\":%d,\"distinct\":%d,\"words\":%d,\"checksum\":\"%s\"}%n",
        sums[0], sums[1], sums[2], sums[3], Long.toUnsignedString(sums[4]));
  }

  private static void declare(OutputFieldsDeclarer declarer) {
    declarer.declare(new Fields("text"));
    declarer.declareStream(END, new Fields("lines", "timed"));
  }

  private static final class Lines extends BaseRichSpout {
    private static final long WARMUP = 10 * SECOND;

    private final long seconds;
    private final boolean isAcked;
    private transient SpoutOutputCollector out;
    private String[] corpus;
    private long start;
    private long elapsed;
    private long next;
    private long untimed;

    Lines(long seconds, boolean isAcked) {
      this.seconds = seconds;
      this.isAcked = isAcked;
    }

    @Override
    public void open(Map<String, Object> conf, TopologyContext context, SpoutOutputCollector out) {
      this.out = out;
      try {
        corpus = WordCount.load((String) conf.get("corpus"));
      } catch (IOException e) {
        throw new UncheckedIOException(e);
      }
      start = System.nanoTime();
    }

    @Override
    public void nextTuple() {
      if (next % 256 == 0) {
        elapsed = System.nanoTime() - start;
        untimed = elapsed < WARMUP ? next : untimed;
      }
      if (elapsed < WARMUP + seconds * SECOND) {
        out.emit(new Values(corpus[(int) (next % corpus.length)]), isAcked ? next : null);
        next++;
      } else {
        out.emit(END, new Values(next, next - untimed));
        Utils.sleep(5);
      }
    }

    @Override
    public void fail(Object id) {
      throw new IllegalStateException("line " + id + " timed out");
    }

    @Override
    public void declareOutputFields(OutputFieldsDeclarer declarer) {
      declare(declarer);
    }
  }

  private static final class Splitter extends BaseRichBolt {
    private final boolean splits;
    private transient OutputCollector out;

    Splitter(boolean splits) {
      this.splits = splits;
    }

    @Override
    public void prepare(Map<String, Object> conf, TopologyContext context, OutputCollector out) {
      this.out = out;
    }

    @Override
    public void execute(Tuple tuple) {
      if (!(tuple.getValue(0) instanceof String line)) {
        out.emit(END, tuple.getValues());
      } else if (splits) {
        WordCount.split(line, word -> out.emit(tuple, new Values(word)));
      } else {
        out.emit(tuple, tuple.getValues());
      }
      out.ack(tuple);
    }

    @Override
    public void declareOutputFields(OutputFieldsDeclarer declarer) {
      declare(declarer);
    }
  }

  private static final class Counter extends BaseRichBolt {
    private final boolean isByWord;
    private final Map<String, long[]> counts = new HashMap<>();
    private final Set<Integer> ended = new HashSet<>();
    private transient OutputCollector out;
    private transient Path file;
    private long total;

    Counter(boolean isByWord) {
      this.isByWord = isByWord;
    }

    @Override
    public void prepare(Map<String, Object> conf, TopologyContext context, OutputCollector out) {
      this.out = out;
      file = Path.of((String) conf.get("folder"), Integer.toString(context.getThisTaskIndex()));
    }

    @Override
    public void execute(Tuple tuple) {
      if (tuple.getValue(0) instanceof String text) {
        total++;
        if (isByWord) {
          counts.computeIfAbsent(text, _ -> new long[1])[0]++;
        }
      } else if (ended.add(tuple.getSourceTask()) && ended.size() == WordCount.PARALLELISM) {
        long checksum = WordCount.checksum(counts);
        var all = List.of(tuple.getValue(0), tuple.getValue(1), counts.size(), total, checksum);
        String line = all.stream().map(String::valueOf).collect(Collectors.joining(" "));
        try {
          Files.move(Files.writeString(Path.of(file + ".draft"), line), file);
        } catch (IOException e) {
          throw new UncheckedIOException(e);
        }
      }
      out.ack(tuple);
    }

    @Override
    public void declareOutputFields(OutputFieldsDeclarer declarer) {}
  }
}
