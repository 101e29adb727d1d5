package ardea.storm;

import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.storm.Config;
import org.apache.storm.hooks.info.SpoutAckInfo;
import org.apache.storm.hooks.info.SpoutFailInfo;
import org.apache.storm.spout.ISpout;
import org.apache.storm.spout.ISpoutOutputCollector;
import org.apache.storm.spout.SpoutOutputCollector;
import org.apache.storm.tuple.MessageId;

/** Asks spouts for tuples, and tells them what has become of each. */
final class SpoutExecutor extends Executor {
  /** How long an idle spout is left alone. */
  private static final long IDLE = 1_000_000;

  /** The most calls between two looks at the acks. */
  private static final int CALLS = 512;

  /** A tuple whose tree is open, or else the root that the next will have. */
  private static final class Tree {
    long root;
    Object id;
    SpoutTask task;
    long began;
  }

  /** By the numbers that Rust knows them by. These two are used under the outbox's lock. */
  private final List<Tree> trees = new ArrayList<>();

  private final ArrayDeque<Tree> free = new ArrayDeque<>();
  private final int limit;
  private int pending;
  private long emitted;
  private boolean isActive;

  SpoutExecutor(Outbox outbox, String component) {
    super(outbox, component);
    limit = Job.number(conf, Config.TOPOLOGY_MAX_SPOUT_PENDING);
  }

  @Override
  Task task(int id) {
    return new SpoutTask(id);
  }

  @Override
  boolean isHeld() {
    return limit > 0 && pending >= (long) limit * tasks.size();
  }

  @Override
  long work(int flags) {
    settle(Port.settled(outbox.port));
    setActive((flags & (Port.PAUSED | Port.HALTED)) == 0);
    int beat = outbox.worker.flusher.beat;
    for (int calls = 0; calls < CALLS && beat == outbox.worker.flusher.beat; calls++) {
      if (!isActive || outbox.isBlocked || isHeld()) {
        return SECOND;
      }
      long before = emitted;
      for (int at = 0; at < tasks.size(); at++) {
        ((SpoutTask) tasks.get(at)).spout.nextTuple();
      }
      if (emitted == before) {
        return IDLE;
      }
    }
    locked(outbox::flushEntries);
    return 0;
  }

  private void setActive(boolean wanted) {
    if (isActive != wanted) {
      isActive = wanted;
      for (Task task : tasks) {
        if (wanted) {
          ((SpoutTask) task).spout.activate();
        } else {
          ((SpoutTask) task).spout.deactivate();
        }
      }
    }
  }

  /** Frees the trees that have ended, and then calls the spouts, which may emit again. */
  private void settle(long[] news) {
    Object[] ended = new Object[news.length];
    long total = 0;
    outbox.lock.lock();
    try {
      for (int at = 0; at < news.length; at += 2) {
        Tree tree = trees.get((int) (news[at] >> 1));
        ended[at] = tree.task;
        ended[at + 1] = tree.id;
        tree.root = news[at + 1];
        tree.id = null;
        news[at + 1] = (now - tree.began) / 1_000_000;
        total += (news[at] & 1) == 0 ? now - tree.began : 0;
        free.push(tree);
      }
      pending -= news.length / 2;
      if (total > 0) {
        outbox.count(Outbox.COMPLETE_MS, Math.round(total / 1e6));
      }
    } finally {
      outbox.lock.unlock();
    }
    for (int at = 0; at < news.length; at += 2) {
      ((SpoutTask) ended[at]).end(ended[at + 1], (news[at] & 1) == 0, news[at + 1]);
    }
  }

  private Tree begin(SpoutTask task, Object id) {
    if (free.isEmpty()) {
      free.push(new Tree());
      free.peek().root = Port.reserve(outbox.port, trees.size());
      trees.add(free.peek());
    }
    Tree tree = free.pop();
    tree.id = id;
    tree.task = task;
    tree.began = now;
    pending++;
    return tree;
  }

  private final class SpoutTask extends Task implements ISpoutOutputCollector {
    final ISpout spout = (ISpout) object;

    SpoutTask(int id) {
      super(SpoutExecutor.this, id);
    }

    @Override
    void open(Map<String, Object> conf) {
      now = System.nanoTime();
      spout.open(conf, context, new SpoutOutputCollector(this));
    }

    @Override
    void close() {
      setActive(false);
      spout.close();
    }

    void end(Object message, boolean isComplete, long millis) {
      if (!isComplete) {
        spout.fail(message);
        new SpoutFailInfo(message, id, millis).applyOn(context);
        return;
      }
      spout.ack(message);
      if (hasHooks()) {
        new SpoutAckInfo(message, id, millis).applyOn(context);
      }
    }

    @Override
    public List<Integer> emit(String stream, List<Object> values, Object message) {
      return send(stream, null, values, message);
    }

    @Override
    public void emitDirect(int to, String stream, List<Object> values, Object message) {
      send(stream, to, values, message);
    }

    private List<Integer> send(String stream, Integer direct, List<Object> values, Object message) {
      List<Integer> tasks;
      outbox.lock.lock();
      try {
        emitted++;
        Route route = route(stream);
        tasks = choose(route, direct, values);
        long root = message != null && isAcked ? begin(this, message).root : 0;
        long edges = 0;
        try {
          for (int at = 0; at < tasks.size(); at++) {
            long edge = outbox.edge();
            edges ^= edge;
            MessageId anchor = root == 0 ? MessageId.makeUnanchored() : new Anchor(root, edge);
            outbox.send(this, route, tasks.get(at), values, anchor);
          }
        } finally {
          if (root != 0) {
            outbox.enter(root, edges);
          }
        }
      } finally {
        outbox.lock.unlock();
      }
      if (message != null && !isAcked) {
        end(message, true, 0);
      }
      return tasks;
    }

    @Override
    public long getPendingCount() {
      return pending;
    }
  }
}
