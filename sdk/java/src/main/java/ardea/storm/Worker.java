package ardea.storm;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.util.ArrayList;
import java.util.Base64;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executors;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.AtomicReference;
import java.util.jar.JarEntry;
import java.util.jar.JarFile;
import java.util.stream.Stream;
import org.apache.storm.Config;
import org.apache.storm.generated.GlobalStreamId;
import org.apache.storm.generated.NodeInfo;
import org.apache.storm.generated.StormTopology;
import org.apache.storm.hooks.IWorkerHook;
import org.apache.storm.metrics2.StormMetricRegistry;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.task.WorkerTopologyContext;
import org.apache.storm.task.WorkerUserContext;
import org.apache.storm.utils.Utils;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** What the executors in this JVM share. */
final class Worker {
  private static final Logger LOG = LoggerFactory.getLogger(Worker.class);
  private static Worker current;
  private static int running;

  final Job job;
  final boolean isAcked;
  final WorkerUserContext context;
  final Flusher flusher = new Flusher();

  /** The parcels that stay in this JVM, by the handles that travel in their place. */
  final Map<Long, Outbox.Parcel> parcels = new ConcurrentHashMap<>();

  /** It starts at random, so that a handle which a dead worker has left finds nothing. */
  final AtomicLong handles = new AtomicLong(ThreadLocalRandom.current().nextLong());

  /** Each executor's tasks, in the order of Ardea's instances. */
  final List<List<Integer>> executors = new ArrayList<>();

  final Set<Integer> neighbours;

  /** By task. */
  final int[] executorOf;

  /** Each stream of each component, in an order that all workers agree on. */
  final List<GlobalStreamId> streams = new ArrayList<>();

  private final Map<String, Object> shared;
  private final Map<String, Object> resources = new HashMap<>();
  private final StormMetricRegistry registry = new StormMetricRegistry();
  private final List<IWorkerHook> hooks = new ArrayList<>();

  private Worker(Map<String, Object> submitted, Map<String, Object> seat) throws Exception {
    byte[] topology = Base64.getDecoder().decode((String) submitted.get("topology"));
    job =
        new Job(
            Job.get(submitted, "conf"), Utils.thriftDeserialize(StormTopology.class, topology));
    isAcked = job.isAcked();
    neighbours = Set.copyOf(numbers(seat, "neighbours"));
    executorOf = new int[job.components.size() + 1];
    int number = Job.number(seat, "number");
    Map<Integer, NodeInfo> nodes = new HashMap<>();
    List<Integer> local = new ArrayList<>();
    for (String id : job.hosted) {
      int count = numbers(seat, "parallelism").get(job.hosted.indexOf(id));
      for (int index = 0; index < count; index++) {
        List<Integer> tasks = job.tasksOf(id, index, count);
        boolean isLocal = neighbours.contains(executors.size());
        for (int task : tasks) {
          executorOf[task] = executors.size();
          nodes.put(task, new NodeInfo("ardea", Set.of(isLocal ? number : 0L)));
        }
        local.addAll(isLocal ? tasks : List.of());
        executors.add(tasks);
      }
      job.fields.get(id).keySet().forEach(it -> streams.add(new GlobalStreamId(id, it)));
    }
    Path folder = Path.of((String) seat.get("folder")).toAbsolutePath();
    unpack(Job.get(seat, "jar"), folder);
    int threads = Job.number(job.conf, Config.TOPOLOGY_WORKER_SHARED_THREAD_POOL_SIZE);
    shared = Map.of(WorkerTopologyContext.SHARED_EXECUTOR, Executors.newFixedThreadPool(threads));
    context =
        new WorkerUserContext(
            job.system,
            job.conf,
            job.components,
            job.tasks,
            job.fields,
            Job.get(job.conf, Config.STORM_ID),
            Files.createDirectories(folder.resolve("resources")).toString(),
            Files.createDirectories(folder.resolve("pids")).toString(),
            number,
            local,
            shared,
            resources,
            new AtomicReference<>(nodes),
            "ardea",
            new AtomicReference<>(Map.of()));
    registry.start(job.conf, number);
    for (ByteBuffer hook :
        Objects.requireNonNullElse(job.user.get_worker_hooks(), List.<ByteBuffer>of())) {
      hooks.add(Utils.javaDeserialize(Utils.toByteArray(hook), IWorkerHook.class));
      hooks.getLast().start(job.conf, context);
    }
  }

  /** Runs an executor until it is told to stop. It returns why that failed, or null. */
  static String run(long port, String submitted, String seat) {
    try {
      Thread.currentThread().setContextClassLoader(Worker.class.getClassLoader());
      Map<String, Object> own = Utils.parseJson(seat);
      Worker worker = join(submitted, own);
      List<Integer> tasks = worker.executors.get(Job.number(own, "executor"));
      Outbox outbox = new Outbox(worker, port, numbers(own, "outlets"));
      String id = worker.job.components.get(tasks.getFirst());
      Thread.currentThread().setName(id + "-executor" + List.of(tasks.getFirst(), tasks.getLast()));
      (worker.job.isSpout(id) ? new SpoutExecutor(outbox, id) : new BoltExecutor(outbox, id))
          .run(tasks);
      leave();
      return null;
    } catch (Throwable e) {
      LOG.error("The executor has failed", e);
      return explain(e);
    }
  }

  private static synchronized Worker join(String job, Map<String, Object> seat) throws Exception {
    if (running == 0) {
      Thread.setDefaultUncaughtExceptionHandler(
          (thread, e) -> {
            LOG.error("The thread {} has failed, which ends the worker", thread.getName(), e);
            Runtime.getRuntime().halt(20);
          });
      current = new Worker(Utils.parseJson(job), seat);
    }
    running++;
    return current;
  }

  private static synchronized void leave() {
    if (--running == 0) {
      current.hooks.forEach(IWorkerHook::shutdown);
      current.registry.stop();
    }
  }

  /** Each exception in the chain that adds something, and where the last was thrown. */
  private static String explain(Throwable error) {
    List<Throwable> chain =
        Stream.iterate(error, Objects::nonNull, Throwable::getCause).limit(8).toList();
    StringBuilder text = new StringBuilder(error.toString());
    chain.stream()
        .filter(it -> text.indexOf(it.toString()) < 0)
        .forEach(it -> text.append("\n  caused by ").append(it));
    Stream.of(chain.getLast().getStackTrace())
        .filter(it -> it.getModuleName() == null)
        .limit(1)
        .forEach(it -> text.append("\n  at ").append(it));
    return text.toString();
  }

  private static List<Integer> numbers(Map<String, Object> seat, String key) {
    return Job.<List<Number>>get(seat, key).stream().map(Number::intValue).toList();
  }

  /** Takes the scripts of multilang components out of the jar. */
  private static void unpack(String jar, Path folder) throws IOException {
    try (JarFile file = new JarFile(jar)) {
      for (JarEntry entry : Collections.list(file.entries())) {
        Path path = folder.resolve(entry.getName()).normalize();
        if (!entry.isDirectory() && path.startsWith(folder.resolve("resources"))) {
          Files.createDirectories(path.getParent());
          Files.copy(file.getInputStream(entry), path, StandardCopyOption.REPLACE_EXISTING);
        }
      }
    }
  }

  TopologyContext contextOf(int task, Executor executor) {
    return new TopologyContext(
        job.user,
        job.conf,
        job.components,
        job.tasks,
        job.fields,
        Map.of(),
        context.getStormId(),
        context.getCodeDir(),
        context.getPIDDir(),
        task,
        context.getThisWorkerPort(),
        context.getThisWorkerTasks(),
        shared,
        resources,
        executor.data,
        executor.metrics,
        executor.isOpen,
        registry);
  }
}
