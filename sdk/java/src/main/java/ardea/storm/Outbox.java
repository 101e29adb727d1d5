package ardea.storm;

import com.esotericsoftware.kryo.io.Output;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.locks.ReentrantLock;
import org.apache.storm.Config;
import org.apache.storm.grouping.LoadMapping;
import org.apache.storm.tuple.MessageId;
import org.apache.storm.tuple.TupleImpl;

/** All that an executor sends, gathered into parcels. Whoever uses it holds its lock. */
final class Outbox {
  /** The first byte of a parcel that has only a handle. */
  static final byte LOCAL = 0;

  /** The counts, which come before the entries. */
  static final int RECEIVED = 0;

  static final int EMITTED = 1;
  static final int FAILED = 2;
  static final int ERRORS = 3;
  static final int COMPLETE_MS = 4;

  /** An entry's edges, to fail its tree or to start its time again. */
  static final long FAIL = 0;

  static final long RENEW = -1;

  private static final int TALLY = 5;
  private static final int MOST_TUPLES = 512;
  private static final int MOST_BYTES = 32 << 10;

  /** Tuples for an executor of this worker, each with its task. */
  static final class Parcel {
    final TupleImpl[] tuples;
    final int[] tasks;
    int size;

    Parcel(int room) {
      tuples = new TupleImpl[room];
      tasks = new int[room];
    }
  }

  /** The way to another executor. */
  private static final class Outlet {
    int number;
    Parcel parcel;

    /** Only if that is in another worker. */
    Output bytes;

    int size;

    /** Follows the reader's pace, so that a slow one has little waiting for it. */
    int room = 1;

    boolean isUsed;
    int sent;
    int delayed;
  }

  final Worker worker;
  final long port;
  final ReentrantLock lock = new ReentrantLock();
  final Codec codec;
  volatile boolean isDirty;
  int dirtyAt;

  /** A parcel has had to wait. */
  boolean isBlocked;

  private final Outlet[] byExecutor;
  private final List<Outlet> used = new ArrayList<>();
  private final long[] entries = new long[TALLY + 2 * MOST_TUPLES];
  private final ByteBuffer handle = ByteBuffer.allocate(9).put(0, LOCAL);
  private final boolean alwaysEncodes;
  private int length = TALLY;
  private long random = ThreadLocalRandom.current().nextLong();

  Outbox(Worker worker, long port, List<Integer> outlets) {
    this.worker = worker;
    this.port = port;
    codec = new Codec(worker);
    alwaysEncodes =
        Boolean.TRUE.equals(worker.job.conf.get(Config.TOPOLOGY_TESTING_ALWAYS_TRY_SERIALIZE));
    byExecutor = new Outlet[worker.executors.size()];
    for (int number = 0; number < outlets.size(); number++) {
      Outlet outlet = byExecutor[outlets.get(number)] = new Outlet();
      outlet.number = number;
      outlet.bytes = worker.neighbours.contains(outlets.get(number)) ? null : new Output(256, -1);
    }
  }

  /** A new edge's id, by SplitMix64. */
  long edge() {
    long bits = random += 0x9e3779b97f4a7c15L;
    bits = (bits ^ bits >>> 30) * 0xbf58476d1ce4e5b9L;
    bits = (bits ^ bits >>> 27) * 0x94d049bb133111ebL;
    return bits ^ bits >>> 31;
  }

  void count(int what, long amount) {
    entries[what] += amount;
    soil();
  }

  private void soil() {
    if (!isDirty) {
      dirtyAt = worker.flusher.beat;
      isDirty = true;
      worker.flusher.wake();
    }
  }

  void send(Task from, Route route, int task, List<Object> values, MessageId id) {
    Outlet outlet = byExecutor[worker.executorOf[task]];
    if (outlet.bytes != null) {
      codec.write(outlet.bytes, from.id, route.number, task, values, id);
    } else {
      if (alwaysEncodes) {
        codec.write(new Output(256, -1), from.id, route.number, task, values, id);
      }
      Parcel parcel = outlet.size == 0 ? outlet.parcel = new Parcel(outlet.room) : outlet.parcel;
      parcel.tuples[outlet.size] =
          new TupleImpl(worker.context, values, from.component, from.id, route.stream, id);
      parcel.tasks[outlet.size] = task;
    }
    outlet.size++;
    if (!outlet.isUsed) {
      outlet.isUsed = used.add(outlet);
    }
    if (outlet.size == outlet.room
        || outlet.bytes != null && outlet.bytes.position() > MOST_BYTES) {
      ship(outlet);
    }
  }

  private void ship(Outlet outlet) {
    int window;
    if (outlet.bytes == null) {
      long key = worker.handles.incrementAndGet();
      outlet.parcel.size = outlet.size;
      worker.parcels.put(key, outlet.parcel);
      outlet.parcel = null;
      window = Port.send(port, outlet.number, handle.putLong(1, key).array(), handle.capacity());
    } else {
      window = Port.send(port, outlet.number, outlet.bytes.getBuffer(), outlet.bytes.position());
      outlet.bytes.reset();
    }
    if (Math.abs(window) <= 4) {
      outlet.room = Math.max(1, outlet.size / 2);
    } else if (Math.abs(window) >= 16 && outlet.size == outlet.room) {
      outlet.room = Math.min(MOST_TUPLES, outlet.room * 2);
    }
    outlet.size = 0;
    outlet.sent++;
    outlet.delayed += window < 0 ? 1 : 0;
    isBlocked |= window < 0;
  }

  /** Adds edges to a tree. Tuples of one tree tend to come together, so a run is one entry. */
  void toggle(long root, long edges) {
    long last = entries[length - 1];
    if (length > TALLY && entries[length - 2] == root && last != FAIL && last != RENEW) {
      entries[length - 1] = last ^ edges;
      length -= last == edges ? 2 : 0;
    } else if (edges != 0) {
      enter(root, edges);
    }
  }

  void enter(long root, long edges) {
    if (length == entries.length) {
      flushEntries();
    }
    entries[length++] = root;
    entries[length++] = edges;
    soil();
  }

  /** Says whether something is still waiting for room. */
  boolean flushEntries() {
    final boolean isLeft = Port.flush(port, entries, length);
    Arrays.fill(entries, 0, TALLY, 0);
    length = TALLY;
    return isLeft;
  }

  void flush() {
    for (Outlet outlet : used) {
      outlet.isUsed = false;
      if (outlet.size > 0) {
        ship(outlet);
      }
    }
    used.clear();
    dirtyAt = worker.flusher.beat;
    isDirty = flushEntries();
  }

  /** For each task that it sends to, the share of its parcels that have lately had to wait. */
  LoadMapping load() {
    Map<Integer, Double> loads = new HashMap<>();
    for (int executor = 0; executor < byExecutor.length; executor++) {
      if (byExecutor[executor] instanceof Outlet outlet) {
        // A writer that is held back has about every other parcel wait.
        double load = Math.min(1, 2.0 * outlet.delayed / Math.max(1, outlet.sent));
        worker.executors.get(executor).forEach(task -> loads.put(task, load));
        outlet.sent = outlet.delayed = 0;
      }
    }
    LoadMapping mapping = new LoadMapping();
    mapping.setLocal(loads);
    return mapping;
  }
}
