package ardea.bench;

import java.nio.file.Path;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import org.apache.storm.generated.StormTopology;
import org.yaml.snakeyaml.Yaml;

/** The workloads on a Storm cluster. */
public final class StormPeer {
  private static final String USAGE =
      "wordcount[-acked] CORPUS LINES [warmup=LINES] [spouts=N] [STORM_KEY=VALUE]\n"
          + "   or: latency RATE SECONDS [profile=throughput|latency] [warmup=SECONDS]"
          + " [STORM_KEY=VALUE]\n"
          + "   or: jar words|lines CORPUS SECONDS profile=NAME [STORM_KEY=VALUE]";

  /** Runs one workload. */
  public static void main(String[] args) throws Exception {
    if (args.length > 0 && args[0].equals("jar")) {
      Cluster.run(() -> JarTopology.main(Arrays.copyOfRange(args, 1, args.length)));
    }
    Arguments arguments = Arguments.parse(args, USAGE, "wordcount", "wordcount-acked", "latency");
    long amount = Long.parseLong(arguments.second());
    String profile = arguments.workload();
    StormTopology topology;
    if (profile.equals("latency")) {
      profile = arguments.take("profile", "latency");
      long warmup = Long.parseLong(arguments.take("warmup", "5"));
      topology = LatencyTopology.build(Long.parseLong(arguments.first()), amount, warmup);
    } else {
      topology =
          WordCountTopology.build(
              Path.of(arguments.first()).toRealPath().toString(),
              Long.parseLong(arguments.take("warmup", "1000000")),
              amount,
              Integer.parseInt(arguments.take("spouts", "1")),
              profile.equals("wordcount-acked"));
    }
    Map<String, Object> config = settings(profile, arguments);
    Cluster.run(() -> Cluster.report(topology, config));
  }

  static Map<String, Object> settings(String profile, Arguments arguments) {
    Yaml yaml = new Yaml();
    Map<String, Map<String, Object>> profiles =
        yaml.load(StormPeer.class.getResourceAsStream("/profiles.yaml"));
    if (!profiles.containsKey(profile)) {
      throw new IllegalArgumentException("unknown profile: " + profile);
    }
    Map<String, Object> config = new HashMap<>(profiles.get(profile));
    arguments.settings().forEach((key, value) -> config.put(key, yaml.load(value)));
    return config;
  }
}
