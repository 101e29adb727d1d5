package ardea.bench;

import ardea.bench.RecoveryJob.Note;
import java.io.IOException;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.TimeoutException;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.core.execution.JobClient;

/** Kills a TaskManager under a running job, and reports the longest gaps that follow. */
final class Recovery {
  private static final Map<String, String> SETTINGS =
      Map.ofEntries(
          Map.entry("heartbeat.interval", "50ms"),
          Map.entry("heartbeat.rpc-failure-threshold", "1"),
          Map.entry("restart-strategy.type", "fixed-delay"),
          Map.entry("restart-strategy.fixed-delay.attempts", "1000"),
          Map.entry("restart-strategy.fixed-delay.delay", "50ms"),
          Map.entry("slot.request.max-interval", "1ms"),
          Map.entry("slotmanager.requirement-check.delay", "0ms"),
          Map.entry("taskmanager.network.request-backoff.initial", "5"),
          Map.entry("execution.buffer-timeout.interval", "5ms"),
          Map.entry("execution.state-recovery.from-local", "true"),
          Map.entry("execution.checkpointing.incremental", "true"),
          Map.entry("taskmanager.memory.managed.size", "1g"));

  static void run(Arguments arguments) throws Exception {
    final long keys = Math.max(1, Long.parseLong(arguments.first())) * 1000;
    Standalone cluster = new Standalone();
    Configuration config = FlinkPeer.checkpointed(cluster.home.resolve("checkpoints"));
    SETTINGS.forEach(config::setString);
    // The heap starts sooner, but it writes and reads all of its state for each checkpoint.
    config.setString("state.backend.type", keys <= 30_000 ? "hashmap" : "rocksdb");
    arguments.settings().forEach(config::setString);
    cluster.start(config, 3);

    // A job on all three loads the classes that the spare will need.
    var warmup = new RecoveryJob(cluster.home.resolve("warmup").toFile(), 3000, 3);
    JobClient client = warmup.submit(config);
    awaitCommits(warmup, client, System.nanoTime(), 5);
    client.cancel().join();

    var job = new RecoveryJob(cluster.home.resolve("job").toFile(), keys, 2);
    client = job.submit(config);
    awaitCommits(job, client, System.nanoTime(), 5);
    List<Note> notes = job.notes("processed", 0);
    // The kill comes at any point of the checkpoint interval.
    Thread.sleep((long) (Math.random() * 1000));
    long killed = System.nanoTime();
    cluster.kill(notes.get(notes.size() - 1).pid());
    awaitCommits(job, client, killed, 3);
    System.out.printf(
        Locale.ROOT,
        "{\"processing_gap\":%.3f,\"commit_gap\":%.3f}%n",
        longestGap(job, "processed", killed),
        longestGap(job, "committed", killed));
    System.exit(0);
  }

  /** Waits until each instance has made some commits after a moment. */
  private static void awaitCommits(RecoveryJob job, JobClient client, long since, int commits)
      throws Exception {
    for (int instance = 0; instance < job.parallelism(); instance++) {
      while (job.notes("committed", instance).stream().filter(it -> it.nanos() > since).count()
          < commits) {
        Thread.sleep(200);
        if (System.nanoTime() - since > 300e9) {
          throw new TimeoutException("no commits; the job is " + client.getJobStatus().join());
        }
      }
    }
  }

  /** The longest time in seconds between two notes of an instance, the later one after a moment. */
  private static double longestGap(RecoveryJob job, String kind, long since) throws IOException {
    long longest = 0;
    for (int instance = 0; instance < job.parallelism(); instance++) {
      List<Note> notes = job.notes(kind, instance);
      for (int i = 1; i < notes.size(); i++) {
        if (notes.get(i).nanos() > since) {
          longest = Math.max(longest, notes.get(i).nanos() - notes.get(i - 1).nanos());
        }
      }
    }
    return longest / 1e9;
  }
}
