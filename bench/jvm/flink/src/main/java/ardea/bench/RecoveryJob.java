package ardea.bench;

import java.io.File;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.io.Serializable;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.util.ArrayList;
import java.util.List;
import java.util.SplittableRandom;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichMapFunction;
import org.apache.flink.api.common.state.CheckpointListener;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.connector.source.ReaderOutput;
import org.apache.flink.api.connector.source.SourceReaderContext;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.core.execution.JobClient;
import org.apache.flink.core.io.InputStatus;
import org.apache.flink.runtime.execution.SuppressRestartsException;
import org.apache.flink.runtime.state.FunctionInitializationContext;
import org.apache.flink.runtime.state.FunctionSnapshotContext;
import org.apache.flink.streaming.api.checkpoint.CheckpointedFunction;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.legacy.RichSinkFunction;

/**
 * The job that is interrupted. Its instances note in files when they process and commit. If it is
 * pressed, its source has no pace of its own, and is held back by a slow counter.
 */
record RecoveryJob(File folder, long keys, int parallelism, boolean pressed)
    implements Serializable {
  private static final long WORK_NANOS = 150_000;
  private static final int RECORDS_PER_SECOND = 10_000;
  private static final int VALUE_BYTES = 1000;

  /** A moment on the machine's monotonic clock, and the process that noted it. */
  record Note(long nanos, long pid) {}

  JobClient submit(Configuration config, int counters) throws Exception {
    Files.createDirectories(folder.toPath());
    var env = new StreamExecutionEnvironment(config).setParallelism(counters);
    env.fromSource(new Paced(this), WatermarkStrategy.noWatermarks(), "numbers", Types.LONG)
        .setParallelism(parallelism)
        .keyBy(number -> number % keys, Types.LONG)
        .map(new Counter(this))
        .addSink(new Committer(this));
    return env.executeAsync();
  }

  /** An instance's notes of one kind, since its state was full. */
  List<Note> notes(String kind, int instance) throws IOException {
    File file = new File(folder, kind + instance);
    var bytes = ByteBuffer.wrap(file.exists() ? Files.readAllBytes(file.toPath()) : new byte[0]);
    List<Note> notes = new ArrayList<>();
    while (bytes.remaining() >= 16) {
      notes.add(new Note(bytes.getLong(), bytes.getLong()));
    }
    return notes;
  }

  private void note(String kind, int instance) throws IOException {
    try (OutputStream out = new FileOutputStream(new File(folder, kind + instance), true)) {
      long pid = ProcessHandle.current().pid();
      out.write(ByteBuffer.allocate(16).putLong(System.nanoTime()).putLong(pid).array());
    }
  }

  /** Full speed until each key has had a number, and then a steady rate. */
  private static final class Paced extends Numbers<Long> {
    private final RecoveryJob job;

    Paced(RecoveryJob job) {
      this.job = job;
    }

    @Override
    public Reader<Long> createReader(SourceReaderContext context) {
      return new Reader<>(context) {
        private long due = System.nanoTime();

        @Override
        public InputStatus pollNext(ReaderOutput<Long> out) {
          long now = System.nanoTime();
          if (now < due) {
            return InputStatus.NOTHING_AVAILABLE;
          }
          boolean rushes = next < job.keys || job.pressed;
          due = rushes ? now : due + step * 1_000_000_000L / RECORDS_PER_SECOND;
          out.collect(next);
          next += step;
          return InputStatus.MORE_AVAILABLE;
        }

        @Override
        public CompletableFuture<Void> isAvailable() {
          return new CompletableFuture<Void>().completeOnTimeout(null, 1, TimeUnit.MILLISECONDS);
        }
      };
    }
  }

  /** A key's state is its count and then its value, which doesn't compress. */
  private static final class Counter extends RichMapFunction<Long, Long> {
    private final RecoveryJob job;
    private transient ValueState<byte[]> state;
    private long noted = Long.MIN_VALUE;

    Counter(RecoveryJob job) {
      this.job = job;
    }

    @Override
    public void open(OpenContext context) {
      state = getRuntimeContext().getState(new ValueStateDescriptor<>("entry", byte[].class));
    }

    @Override
    public Long map(Long number) throws IOException {
      byte[] entry = state.value();
      if (entry == null) {
        entry = new byte[Long.BYTES + VALUE_BYTES];
        new SplittableRandom(number).nextBytes(entry);
        ByteBuffer.wrap(entry).putLong(0);
      }
      long count = ByteBuffer.wrap(entry).getLong();
      // The parallelism divides the number of keys, so a key's numbers come in order.
      if (count != number / job.keys) {
        throw new SuppressRestartsException(new IllegalStateException("miscounted " + number));
      }
      state.update(ByteBuffer.wrap(entry).putLong(count + 1).array());
      if (count > 0 && job.pressed) {
        LockSupport.parkNanos(WORK_NANOS);
      }
      if (count > 0 && System.nanoTime() > noted + 2_000_000) {
        noted = System.nanoTime();
        job.note("processed", getRuntimeContext().getTaskInfo().getIndexOfThisSubtask());
      }
      return count + 1;
    }
  }

  /** A commit is the completion of a checkpoint that covers new output. It costs nothing more. */
  private static final class Committer extends RichSinkFunction<Long>
      implements CheckpointedFunction, CheckpointListener {
    private final RecoveryJob job;
    private final List<Long> pending = new ArrayList<>();
    private boolean written;

    Committer(RecoveryJob job) {
      this.job = job;
    }

    @Override
    public void invoke(Long count, Context context) {
      written |= count > 1;
    }

    @Override
    public void snapshotState(FunctionSnapshotContext context) {
      if (written) {
        pending.add(context.getCheckpointId());
      }
      written = false;
    }

    @Override
    public void notifyCheckpointComplete(long checkpoint) throws IOException {
      if (pending.removeIf(id -> id <= checkpoint)) {
        job.note("committed", getRuntimeContext().getTaskInfo().getIndexOfThisSubtask());
      }
    }

    @Override
    public void initializeState(FunctionInitializationContext context) {}
  }
}
