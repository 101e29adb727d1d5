package ardea.storm;

import com.esotericsoftware.kryo.io.Input;
import java.nio.ByteBuffer;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.apache.storm.Config;
import org.apache.storm.Constants;
import org.apache.storm.hooks.info.BoltAckInfo;
import org.apache.storm.hooks.info.BoltExecuteInfo;
import org.apache.storm.hooks.info.BoltFailInfo;
import org.apache.storm.task.IBolt;
import org.apache.storm.task.IOutputCollector;
import org.apache.storm.task.OutputCollector;
import org.apache.storm.tuple.MessageId;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.TupleImpl;
import org.apache.storm.tuple.Values;

/** Gives bolts their tuples and ticks, and anchors and acks for them. */
final class BoltExecutor extends Executor {
  private BoltTask[] bolts;

  BoltExecutor(Outbox outbox, String component) {
    super(outbox, component);
  }

  @Override
  Task task(int id) {
    return new BoltTask(this, id);
  }

  @Override
  long work(int flags) {
    if (bolts == null) {
      start();
    }
    byte[] bytes = Port.receive(outbox.port);
    if (bytes == null) {
      return SECOND;
    }
    int count = 0;
    int first = bolts[0].id;
    if (bytes[0] != Outbox.LOCAL) {
      for (Input in = new Input(bytes); in.position() < bytes.length; count++) {
        bolts[outbox.codec.readTask(in) - first].execute(outbox.codec.read(in));
      }
    } else if (outbox.worker.parcels.remove(ByteBuffer.wrap(bytes).getLong(1))
        instanceof Outbox.Parcel parcel) {
      for (; count < parcel.size; count++) {
        bolts[parcel.tasks[count] - first].execute(parcel.tuples[count]);
      }
    }
    int received = count;
    locked(
        () -> {
          outbox.count(Outbox.RECEIVED, received);
          outbox.flushEntries();
        });
    return 0;
  }

  private void start() {
    bolts = tasks.toArray(BoltTask[]::new);
    int period = Job.number(conf, Config.TOPOLOGY_TICK_TUPLE_FREQ_SECS);
    if (period > 0) {
      TupleImpl tick =
          new TupleImpl(
              outbox.worker.context,
              new Values(period),
              Constants.SYSTEM_COMPONENT_ID,
              (int) Constants.SYSTEM_TASK_ID,
              Constants.SYSTEM_TICK_STREAM_ID);
      every(period, () -> Stream.of(bolts).forEach(it -> it.execute(tick)));
    }
  }

  private static final class BoltTask extends Task implements IOutputCollector {
    private final IBolt bolt = (IBolt) object;

    BoltTask(Executor executor, int id) {
      super(executor, id);
    }

    @Override
    void open(Map<String, Object> conf) {
      bolt.prepare(conf, context, new OutputCollector(this));
    }

    @Override
    void close() {
      bolt.cleanup();
    }

    void execute(TupleImpl tuple) {
      if (!hasHooks()) {
        bolt.execute(tuple);
        return;
      }
      tuple.setProcessSampleStartTime(System.currentTimeMillis());
      bolt.execute(tuple);
      new BoltExecuteInfo(tuple, id, age(tuple)).applyOn(context);
    }

    private static Long age(Tuple tuple) {
      Long start = ((TupleImpl) tuple).getProcessSampleStartTime();
      return start == null ? -1 : System.currentTimeMillis() - start;
    }

    @Override
    public List<Integer> emit(String stream, Collection<Tuple> anchors, List<Object> values) {
      return send(stream, null, anchors, values);
    }

    @Override
    public void emitDirect(int to, String stream, Collection<Tuple> anchors, List<Object> values) {
      send(stream, to, anchors, values);
    }

    private List<Integer> send(
        String stream, Integer direct, Collection<Tuple> anchors, List<Object> values) {
      outbox.lock.lock();
      try {
        Route route = route(stream);
        List<Integer> tasks = choose(route, direct, values);
        for (int at = 0; at < tasks.size(); at++) {
          outbox.send(this, route, tasks.get(at), values, anchor(anchors));
        }
        return tasks;
      } finally {
        outbox.lock.unlock();
      }
    }

    /** The id of a new tuple, with an edge from each anchor. */
    private MessageId anchor(Collection<Tuple> anchors) {
      if (!isAcked || anchors == null) {
        return MessageId.makeUnanchored();
      }
      if (anchors.size() == 1
          && anchors instanceof List<Tuple> list
          && list.get(0) instanceof TupleImpl only
          && only.getMessageId() instanceof Anchor anchor) {
        long edge = outbox.edge();
        only.updateAckVal(edge);
        return new Anchor(anchor.root, edge);
      }
      Map<Long, Long> edges = new HashMap<>();
      for (Tuple tuple : anchors) {
        long edge = outbox.edge();
        ((TupleImpl) tuple).updateAckVal(edge);
        tuple.getMessageId().getAnchors().forEach(it -> edges.merge(it, edge, (a, b) -> a ^ b));
      }
      return MessageId.makeId(edges);
    }

    @Override
    public void ack(Tuple tuple) {
      if (!isAcked) {
        return;
      }
      outbox.lock.lock();
      try {
        long children = ((TupleImpl) tuple).getAckVal();
        if (tuple.getMessageId() instanceof Anchor anchor) {
          outbox.toggle(anchor.root, anchor.edge ^ children);
        } else {
          Map<Long, Long> edges = tuple.getMessageId().getAnchorsToIds();
          edges.forEach((root, edge) -> outbox.toggle(root, edge ^ children));
        }
      } finally {
        outbox.lock.unlock();
      }
      if (hasHooks()) {
        new BoltAckInfo(tuple, id, age(tuple)).applyOn(context);
      }
    }

    @Override
    public void fail(Tuple tuple) {
      if (isAcked) {
        tell(tuple, Outbox.FAIL);
        new BoltFailInfo(tuple, id, age(tuple)).applyOn(context);
      }
    }

    @Override
    public void resetTimeout(Tuple tuple) {
      tell(tuple, Outbox.RENEW);
    }

    private void tell(Tuple tuple, long news) {
      executor.locked(
          () -> {
            outbox.count(Outbox.FAILED, news == Outbox.FAIL ? 1 : 0);
            tuple.getMessageId().getAnchors().forEach(root -> outbox.enter(root, news));
          });
    }
  }
}
