package ardea.bench;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.TimeoutException;
import org.apache.commons.io.FileUtils;
import org.apache.logging.log4j.core.config.Configurator;
import org.apache.storm.StormSubmitter;
import org.apache.storm.daemon.nimbus.Nimbus;
import org.apache.storm.daemon.supervisor.Supervisor;
import org.apache.storm.generated.StormTopology;
import org.apache.storm.utils.NimbusClient;
import org.apache.storm.utils.Utils;
import org.apache.storm.zookeeper.Zookeeper;
import org.yaml.snakeyaml.Yaml;

/**
 * ZooKeeper, Nimbus and a supervisor in this JVM, and the worker process that the supervisor
 * starts. They listen on fixed ports of every interface, so they need a private network namespace.
 */
final class Cluster {
  private interface Daemon {
    void main(String[] args) throws Exception;
  }

  interface Client {
    void run() throws Exception;
  }

  private static volatile boolean reported;

  /** Runs a client of the cluster, and ends this JVM. */
  static void run(Client client) throws Exception {
    Path home = Files.createTempDirectory("storm-peer");
    System.setProperty("storm.home", home.toString());
    Runtime.getRuntime().addShutdownHook(new Thread(() -> stop(home)));
    try {
      install(home);
      Zookeeper.mkInprocessZookeeper(home.resolve("zookeeper").toString(), 2181);
      start(Nimbus::main);
      await("Nimbus", () -> supervisors() >= 0);
      start(Supervisor::main);
      await("the supervisor", () -> supervisors() == 1);
      client.run();
      reported = true;
    } catch (Exception e) {
      e.printStackTrace();
    }
    System.exit(1);
  }

  /** Runs a topology until it calls {@link #finish}, and prints its report. */
  static void report(StormTopology topology, Map<String, Object> config) throws Exception {
    Path home = Path.of(System.getProperty("storm.home"));
    StormSubmitter.submitTopology("peer", config, topology);
    await("the worker", () -> Files.exists(home.resolve("pid")));
    long worker = Long.parseLong(Files.readString(home.resolve("pid")));
    while (ProcessHandle.of(worker).isPresent()) {
      Thread.sleep(200);
    }
    System.out.println(Files.readString(home.resolve("report")));
  }

  private static void install(Path home) throws Exception {
    Path jar = Path.of(Cluster.class.getProtectionDomain().getCodeSource().getLocation().toURI());
    Files.createSymbolicLink(home.resolve("lib-worker"), jar.resolveSibling("lib"));
    Path logging = Files.createDirectory(home.resolve("log4j2")).resolve("worker.xml");
    Files.copy(Cluster.class.getResourceAsStream("/logging.xml"), logging);
    Configurator.reconfigure(logging.toUri());
    Map<String, Object> config =
        Map.of(
            "storm.local.hostname", "127.0.0.1",
            "storm.zookeeper.servers", List.of("127.0.0.1"),
            "nimbus.seeds", List.of("127.0.0.1"),
            "storm.local.dir", home.resolve("local").toString(),
            "supervisor.slots.ports", List.of(6700, 6701),
            "nimbus.monitor.freq.secs", 1,
            "supervisor.monitor.frequency.secs", 1,
            "worker.childopts", "-D" + Stopwatch.MAIN_PID + "=" + ProcessHandle.current().pid());
    Path yaml = Files.writeString(home.resolve("storm.yaml"), new Yaml().dump(config));
    System.setProperty("storm.conf.file", yaml.toString());
    System.setProperty("storm.jar", jar.toString());
  }

  private static void start(Daemon daemon) {
    new Thread(
            () -> {
              try {
                daemon.main(new String[0]);
              } catch (Exception e) {
                e.printStackTrace();
                System.exit(1);
              }
            })
        .start();
  }

  /** The number of supervisors, or -1 until Nimbus leads. */
  private static int supervisors() {
    try (var nimbus = NimbusClient.Builder.withConf(Utils.readStormConfig()).build()) {
      return nimbus.getClient().getClusterInfo().get_supervisors_size();
    } catch (Exception notYet) {
      return -1;
    }
  }

  private static void await(String what, Callable<Boolean> started) throws Exception {
    for (int tries = 0; !started.call(); tries++) {
      if (tries == 300) {
        throw new TimeoutException(what + " did not start");
      }
      Thread.sleep(200);
    }
  }

  /** Halts, because Storm's own shutdown hooks take seconds and nothing here needs keeping. */
  private static void stop(Path home) {

    try {
      ProcessHandle.current().descendants().forEach(ProcessHandle::destroyForcibly);
      if (!reported) {
        Files.copy(home.resolve("log"), System.err);
      }
    } catch (IOException e) {
      e.printStackTrace();
    } finally {
      FileUtils.deleteQuietly(home.toFile());
      Runtime.getRuntime().halt(reported ? 0 : 1);
    }
  }

  /** In the worker: makes it known to the main process, and ends it if that process is killed. */
  static void attach() {
    Stopwatch.mainProcess().onExit().thenRun(() -> Runtime.getRuntime().halt(1));
    publish("pid", Long.toString(ProcessHandle.current().pid()));
  }

  /** In the worker: hands over the report and ends the run. */
  static void finish(String report) {
    publish("report", report);
    Runtime.getRuntime().halt(0);
  }

  private static void publish(String name, String text) {
    Path home = Path.of(System.getProperty("storm.home"));
    try {
      Files.move(Files.writeString(home.resolve("draft"), text), home.resolve(name));
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
