package ardea.bench;

import java.time.Duration;
import java.util.Locale;
import java.util.stream.Stream;

/** Measures wall time, and the CPU time of the peer's main process and its descendants. */
public final class Stopwatch {
  /** The system property that gives a worker process the id of the peer's main process. */
  public static final String MAIN_PID = "peer.pid";

  private final long cpuStart = cpuNanos();
  private final long start = System.nanoTime();

  /** The peer's main process. */
  public static ProcessHandle mainProcess() {
    return ProcessHandle.of(Long.getLong(MAIN_PID, ProcessHandle.current().pid())).orElseThrow();
  }

  private static long cpuNanos() {
    return Stream.concat(Stream.of(mainProcess()), mainProcess().descendants())
        .mapToLong(process -> process.info().totalCpuDuration().orElse(Duration.ZERO).toNanos())
        .sum();
  }

  /** The times since construction, as members of a JSON object. */
  public String read() {
    return String.format(
        Locale.ROOT,
        "\"seconds\":%.6f,\"cpu_seconds\":%.6f",
        (System.nanoTime() - start) / 1e9,
        (cpuNanos() - cpuStart) / 1e9);
  }
}
