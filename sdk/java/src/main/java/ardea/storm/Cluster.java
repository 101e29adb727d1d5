package ardea.storm;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.PrintWriter;
import java.lang.reflect.InvocationHandler;
import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.TimeUnit;
import java.util.function.Function;
import org.apache.storm.Config;
import org.apache.storm.generated.BoltStats;
import org.apache.storm.generated.ClusterSummary;
import org.apache.storm.generated.ExecutorInfo;
import org.apache.storm.generated.ExecutorSpecificStats;
import org.apache.storm.generated.ExecutorStats;
import org.apache.storm.generated.ExecutorSummary;
import org.apache.storm.generated.GlobalStreamId;
import org.apache.storm.generated.InvalidTopologyException;
import org.apache.storm.generated.KillOptions;
import org.apache.storm.generated.NotAliveException;
import org.apache.storm.generated.RebalanceOptions;
import org.apache.storm.generated.SpoutStats;
import org.apache.storm.generated.StormTopology;
import org.apache.storm.generated.SubmitOptions;
import org.apache.storm.generated.TopologyInfo;
import org.apache.storm.generated.TopologyInitialStatus;
import org.apache.storm.generated.TopologySummary;
import org.apache.storm.thrift.TException;
import org.apache.storm.utils.ObjectReader;
import org.apache.storm.utils.Utils;

/** Nimbus, for a main class. A submit goes to the waiting command, and the rest runs others. */
final class Cluster implements InvocationHandler {
  private static final String ALL_TIME = ":all-time";

  private final Map<String, Object> call;
  private final BufferedReader in;
  private final PrintWriter out;
  private Submission submission;

  /** Where the topology runs, and under which name, once it does. */
  private Map<String, Object> place;

  private long startedAt;

  Cluster(Map<String, Object> call, BufferedReader in, PrintWriter out) {
    this.call = call;
    this.in = in;
    this.out = out;
  }

  /** Tells the command why there is no topology, and ends this process. */
  Error fail(String cause) {
    if (place == null) {
      out.println(Job.json(Map.of("refusal", cause)));
    }
    System.exit(1);
    return new AssertionError(cause);
  }

  @Override
  public synchronized Object invoke(Object proxy, Method method, Object[] given) throws Exception {
    return switch (method.getName()) {
      case "isTopologyNameAllowed" -> true;
      case "beginFileUpload" -> "jar";
      case "uploadChunk", "finishFileUpload" -> null;
      case "submitTopology" -> submit(given, new SubmitOptions(TopologyInitialStatus.ACTIVE));
      case "submitTopologyWithOpts" -> submit(given, (SubmitOptions) given[4]);
      case "activate", "deactivate" -> ardea(given[0], method.getName());
      case "killTopology" -> kill(given[0], new KillOptions());
      case "killTopologyWithOpts" -> kill(given[0], (KillOptions) given[1]);
      case "rebalance" -> rebalance(given[0], (RebalanceOptions) given[1]);
      case "getNimbusConf" -> Job.json(Utils.readStormConfig());
      case "getTopologyConf" -> Job.json(own(given[0]).job.conf);
      case "getTopology" -> own(given[0]).job.system;
      case "getUserTopology" -> own(given[0]).job.user;
      case "getClusterInfo" -> new ClusterSummary(List.of(), summaries(), List.of());
      case "getTopologySummaries" -> summaries();
      case "getTopologySummary", "getTopologySummaryByName" -> summary(info(given[0]));
      case "getTopologyInfo",
          "getTopologyInfoWithOpts",
          "getTopologyInfoByName",
          "getTopologyInfoByNameWithOpts" ->
          info(given[0]);
      case "toString" -> "Ardea";
      default ->
          throw new UnsupportedOperationException("Ardea has no `" + method.getName() + "`");
    };
  }

  private Object submit(Object[] given, SubmitOptions options) throws IOException {
    if (submission != null) {
      throw new IllegalStateException("a main class can submit only one topology to Ardea");
    }
    try {
      if (options.is_set_creds() && options.get_creds().get_creds_size() > 0) {
        throw new IllegalArgumentException("credentials can't be submitted with a topology");
      }
      Map<String, Object> parallelism = Job.get(call, "parallelism");
      submission =
          new Submission(
              (String) given[0], (String) given[2], (StormTopology) given[3], parallelism);
      boolean isInactive = options.get_initial_status() == TopologyInitialStatus.INACTIVE;
      out.println(submission.describe(isInactive));
    } catch (InvalidTopologyException e) {
      throw fail(e.get_msg());
    } catch (IllegalArgumentException e) {
      throw fail(e.getMessage());
    }
    place = Utils.parseJson(listen());
    startedAt = System.nanoTime();
    Thread.ofPlatform().daemon().start(this::listen);
    return null;
  }

  /** The command's next line. If the command is gone, so is this process. */
  private String listen() {
    try {
      return Objects.requireNonNull(in.readLine());
    } catch (IOException | NullPointerException e) {
      Runtime.getRuntime().halt(1);
      throw new AssertionError(e);
    }
  }

  private Submission own(Object name) throws NotAliveException {
    if (submission == null || !List.of(submission.name, submission.id).contains(name)) {
      throw new NotAliveException(name + " isn't a topology that this main class has submitted");
    }
    return submission;
  }

  /** Runs a command on the topology, and returns its status. */
  private Map<String, Object> ardea(Object name, String... words) throws Exception {
    own(name);
    List<String> line = new ArrayList<>(List.of(words));
    line.addFirst(Job.get(call, "ardea"));
    line.addAll(List.of(Job.get(place, "name"), "--json", "--cluster", Job.get(place, "cluster")));
    Process process = new ProcessBuilder(line).start();
    String status = process.inputReader().readAllAsString();
    String said = process.errorReader().readAllAsString();
    if (process.waitFor() != 0) {
      throw new TException(said.strip());
    }
    return Utils.parseJson(status);
  }

  /** Tuples in flight have until the end of the wait, which is over once none has moved. */
  private Object kill(Object name, KillOptions options) throws Exception {
    Map<String, Object> conf = own(name).job.conf;
    int timeout = Job.number(conf, Config.TOPOLOGY_MESSAGE_TIMEOUT_SECS);
    int wait = options.is_set_wait_secs() ? options.get_wait_secs() : timeout;
    info(name);
    Object counts = wait > 0 ? ardea(name, "deactivate").get("components") : null;
    for (Object before = null; wait > 0 && !counts.equals(before); wait--) {
      Thread.sleep(1000);
      before = counts;
      counts = ardea(name, "status").get("components");
    }
    return ardea(name, "kill");
  }

  private Object rebalance(Object name, RebalanceOptions options) throws Exception {
    if (options.is_set_topology_conf_overrides() || options.is_set_topology_resources_overrides()) {
      throw new InvalidTopologyException("a rebalance can't change settings or resources");
    }
    List<String> words = new ArrayList<>(List.of("update"));
    if (options.is_set_num_workers()) {
      words.add("--containers=" + options.get_num_workers());
    }
    Map<String, String> names = own(name).names;
    Objects.requireNonNullElse(options.get_num_executors(), Map.<String, Integer>of())
        .forEach((id, n) -> words.add("--parallelism=" + names.getOrDefault(id, id) + "=" + n));
    return words.size() > 1 ? ardea(name, words.toArray(String[]::new)) : null;
  }

  private List<TopologySummary> summaries() throws Exception {
    try {
      return submission == null ? List.of() : List.of(summary(info(submission.id)));
    } catch (NotAliveException e) {
      return List.of();
    }
  }

  private TopologySummary summary(TopologyInfo info) {
    return new TopologySummary(
        info.get_id(),
        info.get_name(),
        submission.job.components.size(),
        info.get_executors_size(),
        (int) info.get_executors().stream().map(ExecutorSummary::get_port).distinct().count(),
        info.get_uptime_secs(),
        info.get_status());
  }

  /** A component's counts are all given as those of its first executor's default stream. */
  private TopologyInfo info(Object name) throws Exception {
    Map<String, Object> status = ardea(name, "status");
    if (List.of("stopped", "failed").contains(status.get("state"))) {
      throw new NotAliveException(name + " is not alive");
    }
    int uptime = (int) TimeUnit.NANOSECONDS.toSeconds(System.nanoTime() - startedAt);
    List<Map<String, Object>> instances = Job.get(status, "instances");
    List<ExecutorSummary> executors = new ArrayList<>();
    for (String id : submission.job.hosted) {
      String label = submission.names.get(id);
      var own = instances.stream().filter(it -> label.equals(it.get("component"))).toList();
      for (int at = 0; at < own.size(); at++) {
        List<Integer> tasks = submission.job.tasksOf(id, at, own.size());
        ExecutorInfo range = new ExecutorInfo(tasks.getFirst(), tasks.getLast());
        int port = 6700 + Job.number(own.get(at), "container");
        executors.add(new ExecutorSummary(range, id, "ardea", port, uptime));
        Object counts = at == 0 ? Job.get(status.get("components"), label) : Map.of();
        executors.getLast().set_stats(stats(id, counts));
      }
    }
    String state = "paused".equals(status.get("state")) ? "INACTIVE" : "ACTIVE";
    return new TopologyInfo(submission.id, submission.name, uptime, executors, state, Map.of());
  }

  private ExecutorStats stats(String id, Object counts) {
    Function<String, Long> count = it -> ObjectReader.getLong(Job.get(counts, it), 0L);
    Object metrics = Objects.requireNonNullElse(Job.get(counts, "metrics"), Map.of());
    double took = ObjectReader.getDouble(Job.get(metrics, "complete_ms_sum"), 0.0);
    long acked = count.apply("acked");
    long failed = count.apply("failed");
    String stream = Utils.DEFAULT_STREAM_ID;
    GlobalStreamId input = new GlobalStreamId(id, stream);
    var specific =
        submission.job.isSpout(id)
            ? ExecutorSpecificStats.spout(
                new SpoutStats(
                    total(stream, acked),
                    total(stream, failed),
                    total(stream, took / Math.max(1, acked))))
            : ExecutorSpecificStats.bolt(
                new BoltStats(
                    total(input, count.apply("in") - failed),
                    total(input, failed),
                    total(input, 0.0),
                    total(input, count.apply("in")),
                    total(input, 0.0)));
    var emitted = total(stream, count.apply("out"));
    return new ExecutorStats(emitted, emitted, specific, 1);
  }

  private static <K, V> Map<String, Map<K, V>> total(K key, V value) {
    return Map.of(ALL_TIME, Map.of(key, value));
  }
}
