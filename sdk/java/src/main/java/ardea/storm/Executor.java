package ardea.storm;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.PriorityQueue;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.storm.ICredentialsListener;
import org.apache.storm.grouping.LoadMapping;
import org.apache.storm.hooks.ITaskHook;
import org.apache.storm.metric.api.IMetric;
import org.apache.storm.utils.Utils;

/** One thread's tasks, from their opening to their closing, and its timers. */
abstract class Executor {
  static final long SECOND = 1_000_000_000;

  private record Timer(long due, long period, Runnable action) {}

  final Outbox outbox;
  final String component;
  final Map<String, Object> conf;
  final Map<String, Route> routes = new HashMap<>();
  final Map<String, Object> data = new HashMap<>();
  final Map<Integer, Map<Integer, Map<String, IMetric>>> metrics = new HashMap<>();
  final AtomicBoolean isOpen = new AtomicBoolean();
  final List<Task> tasks = new ArrayList<>();

  /** When the current turn of the loop began. */
  long now;

  private final PriorityQueue<Timer> timers =
      new PriorityQueue<>((one, other) -> Long.signum(one.due - other.due));

  Executor(Outbox outbox, String component) {
    this.outbox = outbox;
    this.component = component;
    conf = outbox.worker.job.confOf(component);
    for (String stream : outbox.worker.job.fields.get(component).keySet()) {
      routes.put(stream, new Route(outbox.worker, component, stream));
    }
  }

  abstract Task task(int id);

  /** Does some work, and returns the nanoseconds for which it has none. */
  abstract long work(int flags);

  /** Whether it waits for acks. */
  boolean isHeld() {
    return false;
  }

  void run(List<Integer> ids) {
    outbox.worker.flusher.outboxes.add(outbox);
    ids.forEach(id -> tasks.add(task(id)));
    int flags = Port.poll(outbox.port, 0, false);
    while ((flags & (Port.PAUSED | Port.STOP)) == Port.PAUSED) {
      flags = Port.poll(outbox.port, SECOND, false);
      Utils.sleep(10);
    }
    if ((flags & Port.STOP) == 0) {
      open();
      serve();
      tasks.forEach(it -> it.context.getHooks().forEach(ITaskHook::cleanup));
      tasks.forEach(Task::close);
      locked(outbox::flush);
    }
    outbox.worker.flusher.outboxes.remove(outbox);
  }

  private void open() {
    for (Task task : tasks) {
      if (task.object instanceof ICredentialsListener listener) {
        listener.setCredentials(new HashMap<>());
      }
      task.open(conf);
    }
    isOpen.set(true);
    every(1, () -> locked(this::refreshLoad));
    for (Task task : tasks) {
      metrics.forEach(
          (time, all) -> every(time, () -> task.report(time, all.getOrDefault(task.id, Map.of()))));
    }
  }

  private void refreshLoad() {
    LoadMapping load = outbox.load();
    routes.values().forEach(it -> it.refresh(load));
  }

  private void serve() {
    long wait = 0;
    for (int flags; ((flags = Port.poll(outbox.port, wait, isHeld())) & Port.STOP) == 0; ) {
      now = System.nanoTime();
      outbox.isBlocked = (flags & Port.BLOCKED) != 0;
      while (!outbox.isBlocked && timers.peek().due - now <= 0) {
        Timer timer = timers.poll();
        long next = timer.period + (now - timer.due < timer.period ? timer.due : now);
        timers.add(new Timer(next, timer.period, timer.action));
        timer.action.run();
      }
      wait = work(flags);
      if (!outbox.isBlocked) {
        wait = Math.clamp(timers.peek().due - now, 0, wait);
      }
      // Parcels that aren't full go when it runs out of work, or after a beat.
      if (outbox.isDirty && (wait > 0 || outbox.dirtyAt != outbox.worker.flusher.beat)) {
        locked(outbox::flush);
      }
    }
  }

  void every(int seconds, Runnable action) {
    timers.add(new Timer(System.nanoTime() + seconds * SECOND, seconds * SECOND, action));
  }

  void locked(Runnable action) {
    outbox.lock.lock();
    try {
      action.run();
    } finally {
      outbox.lock.unlock();
    }
  }

  String host() {
    try {
      return Utils.hostname();
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
