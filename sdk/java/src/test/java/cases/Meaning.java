package cases;

import java.util.Arrays;
import java.util.Collection;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.TreeSet;
import org.apache.storm.Config;
import org.apache.storm.generated.GlobalStreamId;
import org.apache.storm.grouping.CustomStreamGrouping;
import org.apache.storm.hooks.BaseTaskHook;
import org.apache.storm.hooks.BaseWorkerHook;
import org.apache.storm.hooks.info.BoltFailInfo;
import org.apache.storm.hooks.info.EmitInfo;
import org.apache.storm.hooks.info.SpoutFailInfo;
import org.apache.storm.metric.api.IMetricsConsumer;
import org.apache.storm.task.IErrorReporter;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.task.WorkerTopologyContext;
import org.apache.storm.task.WorkerUserContext;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;

/** A topology that notes all that its components can see, to be compared with Storm's notes. */
public final class Meaning {
  /** Crosses between workers through Kryo. */
  public static final class Point {
    int left;
    String name;
  }

  /** Notes what a spout's or a bolt's hooks are told. */
  public static final class Hook extends BaseTaskHook {
    @Override
    public void spoutFail(SpoutFailInfo info) {
      Cases.note("hook-fail", info.spoutTaskId, info.messageId);
    }

    @Override
    public void boltFail(BoltFailInfo info) {
      Cases.note("hook-bolt-fail", info.failingTaskId, info.tuple.getSourceComponent());
    }

    @Override
    public void emit(EmitInfo info) {
      if (info.stream.equals("direct")) {
        Cases.note("hook-emit", info.taskId, info.values, info.outTasks);
      }
    }
  }

  /** Leaves something for the tasks of its worker. */
  public static final class Starter extends BaseWorkerHook {
    @Override
    public void start(Map<String, Object> conf, WorkerUserContext context) {
      context.setResource("gift", "from the hook");
    }
  }

  /** Notes the user's own metric. */
  public static final class Metrics implements IMetricsConsumer {
    @Override
    public void prepare(
        Map<String, Object> conf, Object argument, TopologyContext context, IErrorReporter errors) {
      Cases.note("consumer", argument, context.getThisTaskId());
    }

    @Override
    public void handleDataPoints(TaskInfo task, Collection<DataPoint> points) {
      points.stream()
          .filter(it -> it.name.equals("seven"))
          .forEach(it -> Cases.note("metric", task.srcComponentId, task.srcTaskId, it.value));
    }

    @Override
    public void cleanup() {}
  }

  private static final class Ends implements CustomStreamGrouping {
    private List<Integer> tasks;

    @Override
    public void prepare(WorkerTopologyContext context, GlobalStreamId id, List<Integer> tasks) {
      this.tasks = tasks;
    }

    @Override
    public List<Integer> chooseTasks(int task, List<Object> values) {
      return (int) values.get(0) % 2 == 0 ? List.of() : List.of(tasks.getFirst(), tasks.getLast());
    }
  }

  private static void spout(Spout self, int n) {
    int task = self.context.getThisTaskId();
    Cases.note("emitted", task, n, new TreeSet<>(self.emit(n)));
    List<Integer> readers = self.context.getComponentTasks("direct");
    self.out.emitDirect(readers.get(n % 3), "direct", new Values(n));
    List<Runnable> mistakes =
        List.of(
            () -> self.out.emit("nowhere", new Values(n)),
            () -> self.out.emit("direct", new Values(n)),
            () -> self.out.emitDirect(1, new Values(n, "", null)));
    for (Runnable mistake : n == 0 ? mistakes : List.<Runnable>of()) {
      try {
        mistake.run();
      } catch (IllegalArgumentException e) {
        Cases.note("refused", task, e.getMessage());
      }
    }
  }

  private static void see(Bolt self, Tuple tuple) {
    TopologyContext context = self.context;
    String values = Arrays.deepToString(tuple.getValues().toArray());
    Object from = List.of(tuple.getSourceTask(), tuple.getSourceStreamId(), tuple.getFields());
    Cases.note("got", context.getThisComponentId(), context.getThisTaskId(), from, values);
    if (self.held.put("seen", tuple) == null) {
      Object id = List.of(context.getThisTaskId(), context.getThisTaskIndex());
      Object all = new TreeMap<>(context.getTaskToComponent());
      Cases.note("context", id, context.getResource("gift"), all);
    }
  }

  private static void pass(Bolt self, Tuple tuple) {
    see(self, tuple);
    Point point = new Point();
    point.left = tuple.getInteger(0);
    point.name = tuple.getSourceTask() + "/" + point.left;
    self.out.emit(tuple, new Values(point));
    self.out.ack(tuple);
  }

  private static void join(Bolt self, Tuple tuple) {
    Point point = (Point) tuple.getValue(0);
    if (self.held.put(point.name, tuple) instanceof Tuple other) {
      self.out.emit(List.of(tuple, other), new Values(point.left));
      List.of(tuple, other).forEach(self.out::ack);
    }
  }

  static void build(TopologyBuilder builder, Config conf) {
    builder.setSpout("numbers", new Spout(20, Meaning::spout), 2).setNumTasks(3);
    Bolt sink =
        new Bolt(
            (self, tuple) -> {
              see(self, tuple);
              self.out.ack(tuple);
            });
    builder
        .setBolt("By word", new Bolt(Meaning::pass), 2)
        .setNumTasks(3)
        .fieldsGrouping("numbers", new Fields("word"));
    builder
        .setBolt("bytes", new Bolt(Meaning::pass), 3)
        .fieldsGrouping("numbers", new Fields("bytes", "n"));
    builder.setBolt("all", sink, 2).allGrouping("numbers").addConfiguration("metric", "seven");
    builder.setBolt("custom", sink, 3).customGrouping("numbers", new Ends());
    builder.setBolt("direct", sink, 3).directGrouping("numbers", "direct");
    builder
        .setBolt("join", new Bolt(Meaning::join), 2)
        .globalGrouping("By word")
        .globalGrouping("bytes");
    Bolt judge =
        new Bolt(
            (self, tuple) -> {
              if (tuple.getInteger(0) % 7 == 0) {
                self.out.fail(tuple);
              } else {
                self.out.ack(tuple);
              }
            });
    builder.setBolt("judge", judge).noneGrouping("join");
    builder.setBolt("ticks", sink).addConfiguration(Config.TOPOLOGY_TICK_TUPLE_FREQ_SECS, 1);
    builder.addWorkerHook(new Starter());
    conf.setNumWorkers(2);
    conf.registerSerialization(Point.class);
    // Storm's own metrics need this between workers.
    conf.registerSerialization(Collections.emptyMap().getClass());
    String name = Metrics.class.getName();
    var consumer = Map.of("class", name, "argument", "given", "parallelism.hint", 1);
    conf.put(Config.TOPOLOGY_METRICS_CONSUMER_REGISTER, List.of(consumer));
    conf.put(Config.TOPOLOGY_AUTO_TASK_HOOKS, List.of(Hook.class.getName()));
  }
}
