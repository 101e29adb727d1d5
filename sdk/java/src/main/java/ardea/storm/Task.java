package ardea.storm;

import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import org.apache.storm.Config;
import org.apache.storm.Constants;
import org.apache.storm.hooks.ITaskHook;
import org.apache.storm.hooks.info.EmitInfo;
import org.apache.storm.metric.api.IMetric;
import org.apache.storm.metric.api.IMetricsConsumer;
import org.apache.storm.task.IErrorReporter;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.tuple.MessageId;
import org.apache.storm.tuple.Values;
import org.apache.storm.utils.ObjectReader;
import org.apache.storm.utils.ReflectionUtils;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** One object of the user's, and what the collectors of spouts and of bolts have in common. */
abstract class Task implements IErrorReporter {
  private static final Logger LOG = LoggerFactory.getLogger(Task.class);

  /** At most this many reported errors are logged in each period. */
  private static final int LOGGED = 5;

  private static final long PERIOD = TimeUnit.SECONDS.toNanos(10);

  final int id;
  final String component;
  final TopologyContext context;
  final Object object;
  final Outbox outbox;
  final boolean isAcked;
  final Executor executor;
  private final boolean isDebug;
  private final Collection<ITaskHook> hooks;
  private Route last;
  private long loggedAt = System.nanoTime();
  private int logged;

  Task(Executor executor, int id) {
    this.executor = executor;
    this.id = id;
    component = executor.component;
    outbox = executor.outbox;
    isAcked = outbox.worker.isAcked;
    isDebug = Boolean.TRUE.equals(executor.conf.get(Config.TOPOLOGY_DEBUG));
    context = outbox.worker.contextOf(id, executor);
    object = outbox.worker.job.instantiate(component);
    hooks = context.getHooks();
    for (String hook : ObjectReader.getStrings(executor.conf.get("topology.auto.task.hooks"))) {
      context.addTaskHook(ReflectionUtils.newInstance(hook));
    }
  }

  abstract void open(Map<String, Object> conf);

  abstract void close();

  boolean hasHooks() {
    return !hooks.isEmpty();
  }

  Route route(String stream) {
    if (last == null || last.stream != stream && !last.stream.equals(stream)) {
      last = executor.routes.get(stream);
      if (last == null) {
        throw new IllegalArgumentException("Unknown stream ID: " + stream);
      }
    }
    return last;
  }

  /** The tasks that get a tuple, in a list that nobody else changes. The lock is held. */
  List<Integer> choose(Route route, Integer direct, List<Object> values) {
    List<Integer> tasks = direct == null ? route.choose(id, values) : route.direct(direct);
    tasks = tasks.size() == 1 ? List.of(tasks.get(0)) : new ArrayList<>(tasks);
    outbox.count(Outbox.EMITTED, 1);
    if (isDebug) {
      LOG.info("{}:{} emits {} on {} to {}", component, id, values, route.stream, tasks);
    }
    if (hasHooks()) {
      new EmitInfo(values, route.stream, id, tasks).applyOn(context);
    }
    return tasks;
  }

  /** Sends everything that is waiting. */
  public void flush() {
    executor.locked(outbox::flush);
  }

  @Override
  public void reportError(Throwable error) {
    executor.locked(
        () -> {
          outbox.count(Outbox.ERRORS, 1);
          if (System.nanoTime() - loggedAt > PERIOD) {
            loggedAt = System.nanoTime();
            logged = 0;
          }
          if (logged++ < LOGGED) {
            LOG.error("{}:{} has reported an error", component, id, error);
          }
        });
  }

  /** Sends the metrics of the first API that are read at this interval, in seconds. */
  void report(int interval, Map<String, IMetric> metrics) {
    List<IMetricsConsumer.DataPoint> points = new ArrayList<>();
    metrics.forEach(
        (name, metric) -> {
          if (metric.getValueAndReset() instanceof Object value) {
            var dimensions = new HashMap<>(metric.getDimensions());
            points.add(new IMetricsConsumer.DataPoint(name, value, dimensions));
          }
        });
    if (points.isEmpty()) {
      return;
    }
    long now = System.currentTimeMillis() / 1000;
    int port = context.getThisWorkerPort();
    var info = new IMetricsConsumer.TaskInfo(executor.host(), port, component, id, now, interval);
    List<Object> values = new Values(info, points);
    executor.locked(
        () -> {
          Route route = route(Constants.METRICS_STREAM_ID);
          for (int task : choose(route, null, values)) {
            outbox.send(this, route, task, values, MessageId.makeUnanchored());
          }
        });
  }
}
