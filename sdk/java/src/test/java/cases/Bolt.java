package cases;

import java.util.HashMap;
import java.util.Map;
import org.apache.storm.task.OutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.base.BaseRichBolt;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.utils.Utils;

/** A bolt that is a lambda. */
final class Bolt extends BaseRichBolt {
  interface Body extends java.io.Serializable {
    void run(Bolt self, Tuple tuple) throws Exception;
  }

  final Map<Object, Tuple> held = new HashMap<>();
  transient OutputCollector out;
  transient TopologyContext context;
  private final Body body;

  Bolt(Body body) {
    this.body = body;
  }

  @Override
  public void prepare(Map<String, Object> conf, TopologyContext context, OutputCollector out) {
    this.out = out;
    this.context = context;
    if (conf.get("metric") instanceof String name) {
      context.registerMetric(name, () -> 7, 1);
    }
  }

  @Override
  public void execute(Tuple tuple) {
    try {
      body.run(this, tuple);
    } catch (Exception e) {
      throw Utils.wrapInRuntime(e);
    }
  }

  @Override
  public void declareOutputFields(OutputFieldsDeclarer declarer) {
    declarer.declare(new Fields("n"));
  }
}
