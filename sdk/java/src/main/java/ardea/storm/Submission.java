package ardea.storm;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Base64;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.stream.Stream;
import org.apache.storm.Config;
import org.apache.storm.daemon.StormCommon;
import org.apache.storm.generated.ComponentCommon;
import org.apache.storm.generated.InvalidTopologyException;
import org.apache.storm.generated.StormTopology;
import org.apache.storm.spout.CheckPointState;
import org.apache.storm.tuple.Fields;
import org.apache.storm.utils.ObjectReader;
import org.apache.storm.utils.Utils;

/** Does to a topology what Nimbus would, and describes the result for Rust's {@code job.rs}. */
final class Submission {
  private static final Map<String, String> UNSUPPORTED =
      Map.of(
          "topology.blobstore.map", "there is no blob store; put the files in the jar",
          "topology.auto-credentials", "have the components log in by themselves",
          "topology.enable.v2.metrics.tick", "use `topology.metrics.reporters`");

  final String name;
  final String id;
  final Job job;

  /** What the command line calls each component. */
  final Map<String, String> names = new LinkedHashMap<>();

  private final Map<String, Object> settings = Utils.readStormConfig();

  /** {@code parallelism} is the command line's. */
  Submission(String name, String conf, StormTopology topology, Map<String, Object> parallelism)
      throws InvalidTopologyException {
    this.name = name;
    id = name + "-1-" + System.currentTimeMillis() / 1000;
    settings.entrySet().removeAll(Utils.readDefaultConfig().entrySet());
    settings.putAll(Utils.parseJson(conf));
    settings.putAll(Map.of(Config.STORM_ID, id, Config.TOPOLOGY_NAME, name));
    settings.put(Config.STORM_CLUSTER_MODE, "distributed");
    Map<String, Object> all = Utils.readStormConfig();
    if (!Utils.isZkAuthenticationConfiguredStormServer(all)) {
      settings.remove(Config.STORM_ZOOKEEPER_TOPOLOGY_AUTH_SCHEME);
      settings.remove(Config.STORM_ZOOKEEPER_TOPOLOGY_AUTH_PAYLOAD);
    }
    all.putAll(settings);
    refuse(all);
    if (all.get(Config.TOPOLOGY_ACKER_EXECUTORS) == null) {
      settings.put(Config.TOPOLOGY_ACKER_EXECUTORS, all.get(Config.TOPOLOGY_WORKERS));
    }
    List<Map<String, Object>> confs = new ArrayList<>();
    for (String component : StormCommon.allComponents(topology).keySet()) {
      ComponentCommon common = Utils.getComponentCommon(topology, component);
      if (parallelism.get(label(component)) instanceof Number wanted) {
        common.set_parallelism_hint(wanted.intValue());
      }
      confs.add(countTasks(common, all));
    }
    confs.add(all);
    mergeKryo(confs);
    job = new Job(settings, topology);
    for (String component : job.hosted) {
      String label = label(component);
      while (names.containsValue(label) || !label.equals(component) && job.hosted.contains(label)) {
        label += "_";
      }
      names.put(component, label);
    }
  }

  /** A name that can be part of a path. */
  private static String label(String id) {
    return id.replaceAll("[^\\p{L}\\p{N}_-]", "_");
  }

  private static void refuse(Map<String, Object> conf) {
    UNSUPPORTED.forEach(
        (key, advice) -> {
          Object value = conf.get(key);
          if (value != null && !List.of(false, List.of(), Map.of()).contains(value)) {
            throw new IllegalArgumentException("`" + key + "` isn't supported: " + advice);
          }
        });
  }

  private static Map<String, Object> countTasks(ComponentCommon common, Map<String, Object> all) {
    Map<String, Object> own = Utils.parseJson(common.get_json_conf());
    Map<String, Object> merged = Utils.merge(all, own);
    int hint = common.is_set_parallelism_hint() ? common.get_parallelism_hint() : 1;
    int tasks = ObjectReader.getInt(merged.get(Config.TOPOLOGY_TASKS), hint);
    int most = ObjectReader.getInt(merged.get(Config.TOPOLOGY_MAX_TASK_PARALLELISM), tasks);
    own.put(Config.TOPOLOGY_TASKS, Math.min(tasks, most));
    common.set_json_conf(Job.json(own));
    return own;
  }

  private void mergeKryo(List<Map<String, Object>> confs) {
    Map<Object, Object> classes = new HashMap<>();
    // Stateful bolts send these, and Storm leaves them to the user.
    classes.put(CheckPointState.Action.class.getName(), null);
    Set<Object> decorators = new LinkedHashSet<>();
    for (Map<String, Object> conf : confs) {
      Object given = conf.get(Config.TOPOLOGY_KRYO_REGISTER);
      for (Object entry : given instanceof List<?> list ? list : Arrays.asList(given)) {
        if (entry instanceof Map<?, ?> map) {
          classes.putAll(map);
        } else if (entry != null) {
          classes.put(entry, null);
        }
      }
      if (conf.get(Config.TOPOLOGY_KRYO_DECORATORS) instanceof List<?> list) {
        decorators.addAll(list);
      }
    }
    settings.put(Config.TOPOLOGY_KRYO_REGISTER, classes);
    settings.put(Config.TOPOLOGY_KRYO_DECORATORS, List.copyOf(decorators));
  }

  String describe(boolean isInactive) {
    Map<String, Object> conf = job.conf;
    Map<String, Object> all = new HashMap<>();
    all.put("name", label(name));
    all.put("workers", conf.get(Config.TOPOLOGY_WORKERS));
    all.put("acked", job.isAcked());
    if (Boolean.TRUE.equals(conf.get(Config.TOPOLOGY_ENABLE_MESSAGE_TIMEOUTS))) {
      all.put("timeout", Job.number(conf, Config.TOPOLOGY_MESSAGE_TIMEOUT_SECS));
    }
    all.put("retries", ObjectReader.getInt(conf.get("ardea.retries"), null));
    List<String> options = options();
    all.put("options", options);
    String heap = options.stream().filter(it -> it.startsWith("-Xmx")).toList().getLast();
    all.put("heap", Math.round(Utils.parseJvmHeapMemByChildOpts(List.of(heap), 0.0)));
    all.put("inactive", isInactive);
    all.put("environment", Objects.requireNonNullElse(conf.get("topology.environment"), Map.of()));
    List<String> before = words(":", Config.TOPOLOGY_CLASSPATH_BEGINNING);
    all.put("class_path", List.of(before, words(":", Config.TOPOLOGY_CLASSPATH)));
    all.put("components", job.hosted.stream().map(this::describeComponent).toList());
    all.put("conf", settings);
    all.put("topology", Base64.getEncoder().encodeToString(Utils.thriftSerialize(job.user)));
    return Job.json(all);
  }

  private Map<String, Object> describeComponent(String id) {
    ComponentCommon common = job.common(id);
    int tasks = job.tasks.get(id).size();
    Stream<String> inputs =
        common.get_inputs().keySet().stream().map(it -> names.get(it.get_componentId()));
    Fields fields = job.fields.get(id).getOrDefault(Utils.DEFAULT_STREAM_ID, new Fields());
    return Map.of(
        "name", names.get(id),
        "spout", job.isSpout(id),
        "executors", Math.clamp(common.get_parallelism_hint(), 1, tasks),
        "tasks", tasks,
        "inputs", inputs.filter(Objects::nonNull).distinct().sorted().toList(),
        "fields", fields.toList());
  }

  /** The JVM's options, in the forms that an embedded one takes. */
  private List<String> options() {
    List<String> all = new ArrayList<>(List.of("-Xmx%HEAP-MEM%m"));
    boolean hasOwn = !words(" ", Config.TOPOLOGY_WORKER_GC_CHILDOPTS).isEmpty();
    String collector = (hasOwn ? "topology." : "") + "worker.gc.childopts";
    all.addAll(words("\\s+", "worker.childopts", Config.TOPOLOGY_WORKER_CHILDOPTS, collector));
    String line =
        String.join(" ", all)
            .replaceAll("(--add-\\w+) ", "$1=")
            .replaceAll("%WORKER-(ID|PORT)%", "%ID%")
            .replace("%TOPOLOGY-ID%", label(id))
            .replace("%HEAP-MEM%", job.conf.get(Config.WORKER_HEAP_MEMORY_MB).toString());
    return Stream.of(line.split(" ")).filter(it -> !it.equals("-server")).toList();
  }

  /** The parts of settings that aren't defaults, each of which is a text or a list of them. */
  private List<String> words(String separator, String... keys) {
    return Stream.of(keys)
        .flatMap(key -> ObjectReader.getStrings(settings.get(key)).stream())
        .flatMap(it -> Stream.of(it.split(separator)))
        .filter(it -> !it.isEmpty())
        .toList();
  }
}
