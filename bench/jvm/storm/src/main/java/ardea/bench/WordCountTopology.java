package ardea.bench;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.storm.generated.StormTopology;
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

/**
 * Word count in two passes, of which the first warms up. A spout ends a pass with a marker that
 * follows the words to every counter. It repeats the marker until the pass is over, because the
 * last batch of a sender that met back pressure can go unflushed until that sender emits again.
 */
final class WordCountTopology {
  private static final String END = "end";

  /** Shared by the tasks, which all run in one worker. */
  private static volatile WordCount[] passes;

  static StormTopology build(String corpus, long warmup, long lines, int spouts, boolean acked) {
    TopologyBuilder builder = new TopologyBuilder();
    builder.setSpout("lines", new Lines(corpus, warmup, lines, spouts, acked), spouts);
    builder
        .setBolt("split", new Splitter(acked), WordCount.PARALLELISM)
        .localOrShuffleGrouping("lines")
        .allGrouping("lines", END);
    builder
        .setBolt("count", new Counter(spouts * WordCount.PARALLELISM, acked), WordCount.PARALLELISM)
        .fieldsGrouping("split", new Fields("word"))
        .allGrouping("split", END);
    return builder.createTopology();
  }

  private static synchronized void load(String path, long warmup, long lines) {
    if (passes != null) {
      return;
    }
    Cluster.attach();
    try {
      String[] corpus = WordCount.load(path);
      passes = new WordCount[] {new WordCount(corpus, warmup), new WordCount(corpus, lines)};
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
    passes[1].report.thenAccept(Cluster::finish);
    System.gc();
  }

  private static final class Lines extends BaseRichSpout {
    private final String corpus;
    private final long warmup;
    private final long lines;
    private final int spouts;
    private final boolean acked;
    private transient SpoutOutputCollector out;
    private int index;
    private int pass;
    private long next;
    private long markedAt;

    Lines(String corpus, long warmup, long lines, int spouts, boolean acked) {
      this.corpus = corpus;
      this.warmup = warmup;
      this.lines = lines;
      this.spouts = spouts;
      this.acked = acked;
    }

    @Override
    public void open(Map<String, Object> conf, TopologyContext context, SpoutOutputCollector out) {
      this.out = out;
      index = context.getThisTaskIndex();
      next = index;
      load(corpus, warmup, lines);
    }

    @Override
    public void nextTuple() {
      WordCount job = passes[pass];
      if (next == index) {
        job.start();
      }
      if (next < job.lines) {
        out.emit(new Values(job.line(next)), acked ? next : null);
        next += spouts;
      } else if (pass == 0 && job.report.isDone()) {
        pass = 1;
        next = index;
      } else if (System.currentTimeMillis() - markedAt >= 5) {
        markedAt = System.currentTimeMillis();
        out.emit(END, new Values(pass, index));
      }
    }

    @Override
    public void fail(Object id) {
      throw new IllegalStateException("line " + id + " timed out");
    }

    @Override
    public void declareOutputFields(OutputFieldsDeclarer declarer) {
      declarer.declare(new Fields("line"));
      declarer.declareStream(END, new Fields("pass", "spout"));
    }
  }

  private static final class Splitter extends BaseRichBolt {
    private final boolean acked;
    private transient OutputCollector out;

    Splitter(boolean acked) {
      this.acked = acked;
    }

    @Override
    public void prepare(Map<String, Object> conf, TopologyContext context, OutputCollector out) {
      this.out = out;
    }

    @Override
    public void execute(Tuple tuple) {
      if (!(tuple.getValue(0) instanceof String line)) {
        out.emit(END, tuple.getValues());
      } else if (acked) {
        WordCount.split(line, word -> out.emit(tuple, new Values(word)));
        out.ack(tuple);
      } else {
        WordCount.split(line, word -> out.emit(new Values(word)));
      }
    }

    @Override
    public void declareOutputFields(OutputFieldsDeclarer declarer) {
      declarer.declare(new Fields("word"));
      declarer.declareStream(END, new Fields("pass", "spout"));
    }
  }

  private static final class Counter extends BaseRichBolt {
    private final int markersPerPass;
    private final boolean acked;
    private transient OutputCollector out;
    private Map<String, long[]> counts = new HashMap<>();
    private final Set<List<Integer>> markers = new HashSet<>();
    private int pass;

    Counter(int markersPerPass, boolean acked) {
      this.markersPerPass = markersPerPass;
      this.acked = acked;
    }

    @Override
    public void prepare(Map<String, Object> conf, TopologyContext context, OutputCollector out) {
      this.out = out;
    }

    @Override
    public void execute(Tuple tuple) {
      if (tuple.getValue(0) instanceof String word) {
        counts.computeIfAbsent(word, key -> new long[1])[0]++;
        if (acked) {
          out.ack(tuple);
        }
      } else if (tuple.getInteger(0) == pass) {
        markers.add(List.of(tuple.getSourceTask(), tuple.getInteger(1)));
        if (markers.size() == markersPerPass) {
          passes[pass++].finish(counts);
          counts = new HashMap<>();
          markers.clear();
        }
      }
    }

    @Override
    public void declareOutputFields(OutputFieldsDeclarer declarer) {}
  }
}
