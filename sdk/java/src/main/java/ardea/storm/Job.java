package ardea.storm;

import java.lang.reflect.Field;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.stream.Stream;
import org.apache.storm.Config;
import org.apache.storm.Thrift;
import org.apache.storm.daemon.StormCommon;
import org.apache.storm.generated.ComponentCommon;
import org.apache.storm.generated.ComponentObject;
import org.apache.storm.generated.InvalidTopologyException;
import org.apache.storm.generated.JavaObject;
import org.apache.storm.generated.ShellComponent;
import org.apache.storm.generated.StormTopology;
import org.apache.storm.spout.ShellSpout;
import org.apache.storm.task.ShellBolt;
import org.apache.storm.tuple.Fields;
import org.apache.storm.utils.ObjectReader;
import org.apache.storm.utils.Utils;

/** A topology and its settings, as Nimbus would leave them, with its tasks numbered. */
final class Job {
  /** The settings of Storm's that a component can't have of its own. */
  private static final Set<Object> SHARED = sharedKeys();

  final Map<String, Object> conf = Utils.readStormConfig();
  final StormTopology user;
  final StormTopology system;
  final Map<Integer, String> components;
  final Map<String, List<Integer>> tasks = new TreeMap<>();
  final Map<String, Map<String, Fields>> fields = new HashMap<>();

  /** The components that are run. The ackers keep their task ids, and Rust does their work. */
  final List<String> hosted;

  Job(Map<String, Object> settings, StormTopology user) throws InvalidTopologyException {
    conf.putAll(settings);
    this.user = user;
    system = StormCommon.systemTopology(conf, user);
    components = new TreeMap<>(StormCommon.stormTaskInfo(user, conf));
    components.forEach((task, id) -> tasks.computeIfAbsent(id, _ -> new ArrayList<>()).add(task));
    for (String id : StormCommon.allComponents(system).keySet()) {
      Map<String, Fields> streams = new TreeMap<>();
      common(id)
          .get_streams()
          .forEach((name, it) -> streams.put(name, new Fields(it.get_output_fields())));
      fields.put(id, streams);
    }
    hosted =
        tasks.keySet().stream()
            .filter(id -> !id.equals("__acker") && !id.equals("__eventlogger"))
            .toList();

  }

  private static Set<Object> sharedKeys() {
    Set<Object> keys = new HashSet<>();
    for (Field field : Config.class.getFields()) {
      try {
        keys.add(field.get(null));
      } catch (IllegalAccessException e) {
        throw new IllegalStateException(e);
      }
    }
    Stream.of(
            "debug",
            "max.spout.pending",
            "max.task.parallelism",
            "transactional.id",
            "tick.tuple.freq.secs",
            "sleep.spout.wait.strategy.time.ms",
            "spout.wait.strategy",
            "state.provider",
            "state.provider.config",
            "bolts.window.length.count",
            "bolts.window.length.duration.ms",
            "bolts.window.sliding.interval.count",
            "bolts.window.sliding.interval.duration.ms",
            "bolts.tuple.timestamp.max.lag.ms",
            "bolts.message.id.field.name",
            "bolts.late.tuple.stream")
        .forEach(it -> keys.remove("topology." + it));
    return keys;
  }

  static String json(Map<String, Object> map) {
    return new String(Utils.gunzip(Utils.toCompressedJsonConf(map)), StandardCharsets.UTF_8);
  }

  @SuppressWarnings("unchecked")
  static <T> T get(Object map, String key) {
    return (T) ((Map<String, Object>) map).get(key);
  }

  static int number(Object map, String key) {
    return ObjectReader.getInt(get(map, key), 0);
  }

  ComponentCommon common(String id) {
    return Utils.getComponentCommon(system, id);
  }

  boolean isSpout(String id) {
    return system.get_spouts().containsKey(id);
  }

  boolean isAcked() {
    return StormCommon.hasAckers(conf);
  }

  /** What a component is opened with. */
  Map<String, Object> confOf(String id) {
    Map<String, Object> merged = new HashMap<>(conf);
    Map<String, Object> own = Utils.parseJson(common(id).get_json_conf());
    own.keySet().removeAll(SHARED);
    merged.putAll(own);
    return merged;
  }

  /** A new object for a task. */
  Object instantiate(String id) {
    ComponentObject object =
        isSpout(id)
            ? system.get_spouts().get(id).get_spout_object()
            : system.get_bolts().get(id).get_bolt_object();
    return switch (Utils.getSetComponentObject(object)) {
      case ShellComponent shell -> isSpout(id) ? new ShellSpout(shell) : new ShellBolt(shell);
      case JavaObject java -> Thrift.instantiateJavaObject(java);
      case Object built -> built;
    };
  }

  /** The tasks of one of a component's executors: a range, with the larger ranges first. */
  List<Integer> tasksOf(String id, int executor, int executors) {
    List<Integer> all = tasks.get(id);
    int size = all.size() / executors;
    int larger = all.size() % executors;
    int first = executor * size + Math.min(executor, larger);
    return all.subList(first, first + size + (executor < larger ? 1 : 0));
  }
}
