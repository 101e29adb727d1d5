package cases;

import java.util.List;
import java.util.Map;
import org.apache.storm.spout.SpoutOutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.base.BaseRichSpout;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Values;
import org.apache.storm.utils.Utils;

/** A spout that calls a lambda with each number below a count, and may replay what fails. */
final class Spout extends BaseRichSpout {
  interface Body extends java.io.Serializable {
    void run(Spout self, int n) throws Exception;
  }

  transient SpoutOutputCollector out;
  transient TopologyContext context;
  private final int count;
  private final Body body;
  private boolean replays;
  private int next;

  Spout(int count, Body body) {
    this.count = count;
    this.body = body;
  }

  Spout(int count) {
    this(count, Spout::emit);
  }

  Spout replaying() {
    replays = true;
    return this;
  }

  List<Integer> emit(int n) {
    return out.emit(new Values(n, "w" + n % 5, new byte[] {(byte) n, 1}), n);
  }

  @Override
  public void open(Map<String, Object> conf, TopologyContext context, SpoutOutputCollector out) {
    this.out = out;
    this.context = context;
  }

  @Override
  public void nextTuple() {
    try {
      if (next < count) {
        body.run(this, next++);
      }
    } catch (Exception e) {
      throw Utils.wrapInRuntime(e);
    }
  }

  @Override
  public void ack(Object id) {
    Cases.note("ack", context.getThisTaskId(), id);
  }

  @Override
  public void fail(Object id) {
    Cases.note("fail", context.getThisTaskId(), id);
    if (replays) {
      emit((Integer) id);
    }
  }

  @Override
  public void declareOutputFields(OutputFieldsDeclarer declarer) {
    declarer.declare(new Fields("n", "word", "bytes"));
    declarer.declareStream("direct", true, new Fields("n"));
  }
}
