package ardea.bench;

import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.ConfigurationUtils;
import org.apache.flink.runtime.entrypoint.StandaloneSessionClusterEntrypoint;
import org.apache.flink.runtime.taskexecutor.TaskExecutorResourceUtils;
import org.apache.flink.runtime.taskexecutor.TaskManagerRunner;
import org.apache.flink.util.FileUtils;

/** A session cluster on the loopback address, which lasts until this JVM ends. */
public final class Standalone {
  private static final String JOB_MANAGER = "-Xms512m -Xmx512m -XX:+UseParallelGC";
  private static final String TASK_MANAGER =
      "-Xms3g -Xmx3g -XX:+UseParallelGC -XX:+UseTransparentHugePages";

  final Path home = Files.createTempDirectory("flink-peer");
  private final List<Process> processes = new CopyOnWriteArrayList<>();

  Standalone() throws IOException {
    Runtime.getRuntime().addShutdownHook(new Thread(this::stop));
  }

  /** Starts a JobManager and TaskManagers of one slot, and points {@code config} at them. */
  void start(Configuration config, int taskManagers) throws IOException {
    for (String key : List.of("jobmanager.rpc.address", "taskmanager.host", "rest.address")) {
      config.setString(key, "127.0.0.1");
    }
    InetAddress loopback = InetAddress.getByName("127.0.0.1");
    try (var rpc = new ServerSocket(0, 1, loopback);
        var rest = new ServerSocket(0, 1, loopback)) {
      config.setString("jobmanager.rpc.port", Integer.toString(rpc.getLocalPort()));
      config.setString("rest.port", Integer.toString(rest.getLocalPort()));
    }
    config.setString("execution.target", "remote");
    TaskExecutorResourceUtils.adjustForLocalExecution(config);
    Files.write(
        home.resolve("config.yaml"), ConfigurationUtils.convertConfigToWritableLines(config, true));
    spawn("jobmanager", JOB_MANAGER);
    for (int i = 0; i < taskManagers; i++) {
      spawn("taskmanager", TASK_MANAGER);
    }
  }

  /** Sends SIGKILL to one of the cluster's processes. */
  void kill(long pid) {
    processes.stream().filter(it -> it.pid() == pid).findAny().orElseThrow().destroyForcibly();
  }

  private void spawn(String role, String flags) throws IOException {
    List<String> command = new ArrayList<>(List.of(flags.split(" ")));
    command.add(0, System.getProperty("java.home") + "/bin/java");
    // The optimising compiler takes the cores during a recovery, and doubles its length.
    command.add("-XX:TieredStopAtLevel=1");
    command.addAll(List.of("-XX:-UsePerfData", "-Djava.io.tmpdir=" + home));
    command.addAll(List.of("-cp", System.getProperty("java.class.path")));
    command.addAll(List.of(Standalone.class.getName(), role, home.toString()));
    processes.add(new ProcessBuilder(command).inheritIO().start());
  }

  private void stop() {
    processes.forEach(Process::destroyForcibly);
    processes.forEach(process -> process.onExit().join());
    FileUtils.deleteDirectoryQuietly(home.toFile());
  }

  /** One of the cluster's processes. It ends with its parent, even if that is killed. */
  public static void main(String[] args) throws Exception {
    ProcessHandle parent = ProcessHandle.current().parent().orElseThrow();
    parent.onExit().thenRun(() -> Runtime.getRuntime().halt(1));
    String[] options = {"--configDir", args[1]};
    if (args[0].equals("jobmanager")) {
      StandaloneSessionClusterEntrypoint.main(options);
    } else {
      TaskManagerRunner.main(options);
    }
  }
}
