package ardea.bench;

import ardea.bench.RecoveryJob.Note;
import java.io.IOException;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.TimeoutException;
import org.apache.flink.client.program.rest.RestClusterClient;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.core.execution.JobClient;
import org.apache.flink.core.execution.SavepointFormatType;
import org.apache.flink.runtime.jobgraph.JobResourceRequirements;

/** Kills a TaskManager under a running job or rescales it, and reports the longest gaps. */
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
  private static final Map<String, String> RESCALING =
      Map.of(
          "taskmanager.network.memory.buffer-debloat.enabled", "true",
          "taskmanager.network.memory.buffer-debloat.target", "100ms",
          "state.backend.rocksdb.use-ingest-db-restore-mode", "true",
          "state.backend.rocksdb.rescaling.use-delete-files-in-range", "true",
          "jobmanager.adaptive-scheduler.executing.cooldown-after-rescaling", "0s",
          "jobmanager.adaptive-scheduler.rescale-trigger.max-delay", "10s");

  private final Standalone cluster = new Standalone();
  private final Configuration config = FlinkPeer.checkpointed(cluster.home.resolve("checkpoints"));
  private final RecoveryJob job;
  private JobClient client;

  /** Runs the job to a steady state, and then to any point of the checkpoint interval. */
  private Recovery(long keys, boolean pressed, Map<String, String> settings) throws Exception {
    SETTINGS.forEach(config::setString);
    // The heap starts sooner, but it writes and reads all of its state for each checkpoint.
    config.setString("state.backend.type", keys <= 30_000 ? "hashmap" : "rocksdb");
    settings.forEach(config::setString);
    cluster.start(config, 3);

    // A job on all three loads the classes that the spare will need.
    var warmup = new RecoveryJob(cluster.home.resolve("warmup").toFile(), 3000, 3, false);
    client = warmup.submit(config, 3);
    awaitCommits(warmup, client, System.nanoTime(), 5);
    client.cancel().join();

    job = new RecoveryJob(cluster.home.resolve("job").toFile(), keys, 2, pressed);
    client = job.submit(config, 2);
    awaitCommits(job, client, System.nanoTime(), 5);
    Thread.sleep((long) (Math.random() * 1000));
  }

  static void run(Arguments arguments) throws Exception {
    long keys = Math.max(1, Long.parseLong(arguments.first())) * 1000;
    var run = new Recovery(keys, false, arguments.settings());
    long pid = run.job.notes("processed", 0).getLast().pid();
    long killed = System.nanoTime();
    run.cluster.kill(pid);
    run.report(killed, killed);
  }

  /** Goes from two counters to three, in place or else through a savepoint. */
  static void rescale(Arguments arguments, boolean adapts) throws Exception {
    Map<String, String> settings = new HashMap<>(RESCALING);
    settings.put("jobmanager.scheduler", adapts ? "adaptive" : "default");
    settings.putAll(arguments.settings());
    var run = new Recovery(1_000_000, arguments.first().equals("pressed"), settings);
    long began = System.nanoTime();
    if (adapts) {
      run.adapt();
    } else {
      String folder = run.cluster.home.resolve("savepoints").toUri().toString();
      String path = run.client.stopWithSavepoint(false, folder, SavepointFormatType.NATIVE).join();
      run.config.setString("execution.state-recovery.path", path);
      run.config.setString("execution.state-recovery.claim-mode", "CLAIM");
      run.client = run.job.submit(run.config, 3);
    }
    while (run.job.notes("processed", 2).isEmpty() && System.nanoTime() - began < 300e9) {
      Thread.sleep(200);
    }
    run.report(began, run.job.notes("processed", 2).getFirst().nanos());
  }

  private void adapt() throws Exception {
    try (var rest = new RestClusterClient<>(config, "peer")) {
      var requirements = JobResourceRequirements.newBuilder();
      for (var vertex : rest.getJobDetails(client.getJobID()).join().getJobVertexInfos()) {
        int instances = vertex.getName().startsWith("Source") ? 2 : 3;
        requirements.setParallelismForJobVertex(vertex.getJobVertexID(), 2, instances);
      }
      rest.updateJobResourceRequirements(client.getJobID(), requirements.build()).join();
    }
  }

  private void report(long since, long changed) throws Exception {
    awaitCommits(job, client, changed, 3);
    System.out.printf(
        Locale.ROOT,
        "{\"processing_gap\":%.3f,\"commit_gap\":%.3f}%n",
        longestGap(job, "processed", since),
        longestGap(job, "committed", since));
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
