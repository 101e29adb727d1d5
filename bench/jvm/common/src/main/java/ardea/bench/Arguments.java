package ardea.bench;

import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** A peer's command line: a workload, one or two operands and {@code key=value} settings. */
public record Arguments(
    String workload, String first, String second, Map<String, String> settings) {

  /** Parses {@code args}, or exits with the usage unless they fit one of the workloads. */
  public static Arguments parse(String[] args, String usage, String... workloads) {
    return parse(args, 2, usage, workloads);
  }

  /** The same for workloads with this many operands. A lone one is both first and second. */
  public static Arguments parse(String[] args, int operands, String usage, String... workloads) {
    boolean valid = args.length > operands && List.of(workloads).contains(args[0]);
    Map<String, String> settings = new HashMap<>();
    for (int i = operands + 1; i < args.length; i++) {
      String[] pair = args[i].split("=", 2);
      valid &= pair.length == 2;
      settings.put(pair[0], pair[pair.length - 1]);
    }
    if (!valid) {
      System.err.println("usage: " + usage);
      System.exit(2);
    }
    return new Arguments(args[0], args[1], args[operands], settings);
  }

  /** Removes one of the peer's own settings. Those that remain are the engine's. */
  public String take(String key, String fallback) {
    String value = settings.remove(key);
    return value == null ? fallback : value;
  }
}
