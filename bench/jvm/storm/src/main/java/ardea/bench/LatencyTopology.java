package ardea.bench;

import java.util.Locale;
import java.util.Map;
import org.HdrHistogram.Histogram;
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

/** An acked round trip at a fixed rate, timed from each tuple's intended send time. */
final class LatencyTopology {
  static StormTopology build(long rate, long seconds, long warmup) {
    // A low rate alone would leave the path uncompiled, so the first pass is always a fast one.
    long[] rates = {100_000, rate, rate};
    long[] durations = {warmup, warmup, seconds};
    TopologyBuilder builder = new TopologyBuilder();
    builder.setSpout("paced", new Paced(rates, durations));
    builder.setBolt("sink", new Sink()).localOrShuffleGrouping("paced");
    return builder.createTopology();
  }

  /** Runs the passes in turn, each after the one before is fully acked, and reports the last. */
  private static final class Paced extends BaseRichSpout {
    private final long[] rates;
    private final long[] durations;
    private transient SpoutOutputCollector out;
    private transient Histogram nanos;
    private transient Stopwatch stopwatch;
    private int pass = -1;
    private long start;
    private long tuples;
    private long sent;

    Paced(long[] rates, long[] durations) {
      this.rates = rates;
      this.durations = durations;
    }

    @Override
    public void open(Map<String, Object> conf, TopologyContext context, SpoutOutputCollector out) {
      this.out = out;
      nanos = new Histogram(3_600_000_000_000L, 3);
      Cluster.attach();
    }

    @Override
    public void nextTuple() {
      if (sent < tuples) {
        long intended = start + (long) (sent * 1e9 / rates[pass]);
        if (System.nanoTime() >= intended) {
          out.emit(new Values(sent++), intended);
        }
      } else if (nanos.getTotalCount() == tuples) {
        endPass();
      }
    }

    private void endPass() {
      if (++pass == rates.length) {
        Cluster.finish(
            String.format(
                Locale.ROOT,
                "{%s,\"tuples\":%d,\"p50_us\":%.1f,\"p99_us\":%.1f,\"max_us\":%.1f}",
                stopwatch.read(),
                tuples,
                nanos.getValueAtPercentile(50) / 1e3,
                nanos.getValueAtPercentile(99) / 1e3,
                nanos.getMaxValue() / 1e3));
      }
      nanos.reset();
      tuples = rates[pass] * durations[pass];
      sent = 0;
      stopwatch = new Stopwatch();
      start = System.nanoTime();
    }

    @Override
    public void ack(Object intended) {
      nanos.recordValue(System.nanoTime() - (Long) intended);
    }

    @Override
    public void fail(Object intended) {
      throw new IllegalStateException("a tuple timed out");
    }

    @Override
    public void declareOutputFields(OutputFieldsDeclarer declarer) {
      declarer.declare(new Fields("sequence"));
    }
  }

  private static final class Sink extends BaseRichBolt {
    private transient OutputCollector out;

    @Override
    public void prepare(Map<String, Object> conf, TopologyContext context, OutputCollector out) {
      this.out = out;
    }

    @Override
    public void execute(Tuple tuple) {
      out.ack(tuple);
    }

    @Override
    public void declareOutputFields(OutputFieldsDeclarer declarer) {}
  }
}
