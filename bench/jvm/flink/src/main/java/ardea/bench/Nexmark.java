package ardea.bench;

import ardea.bench.Auctions.Event;
import java.io.Serializable;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Locale;
import org.apache.flink.api.common.eventtime.Watermark;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.connector.source.ReaderOutput;
import org.apache.flink.api.connector.source.SourceReaderContext;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.core.io.InputStatus;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.legacy.SinkFunction;
import org.apache.flink.util.FileUtils;

/** One pass of a Nexmark query, timed from the first event until the last sink has finished. */
final class Nexmark {
  private static volatile Nexmark pass;

  private Stopwatch stopwatch;
  private String times;
  private long rows;
  private long checksum;

  /** A number that is read from a record. */
  interface Measure<T> extends Serializable {
    long of(T record);
  }

  /** Runs the query twice on a mini cluster, and reports the second pass. */
  static void run(Arguments arguments) throws Exception {
    final long[] passes = {
      Long.parseLong(arguments.take("warmup", "30000000")), Long.parseLong(arguments.second())
    };
    Path folder = Files.createTempDirectory("flink-peer");
    Configuration config = FlinkPeer.checkpointed(folder);
    config.setString("restart-strategy.type", "none");
    arguments.settings().forEach(config::setString);
    try {
      for (long events : passes) {
        pass = new Nexmark();
        System.gc();
        var env = StreamExecutionEnvironment.createLocalEnvironment(2, config);
        Queries.add(
            arguments.first(),
            env.fromSource(
                new Events(events),
                WatermarkStrategy.noWatermarks(),
                "events",
                Types.POJO(Event.class)));
        env.execute();
      }
    } finally {
      FileUtils.deleteDirectoryQuietly(folder.toFile());
    }
    String json = "{%s,\"rows\":%d,\"checksum\":\"%s\"}%n";
    System.out.printf(
        Locale.ROOT, json, pass.times, pass.rows, Long.toUnsignedString(pass.checksum));
  }

  /** Ends a query in a chained sink. */
  static <T> void digest(DataStream<T> rows, Measure<T> hash) {
    rows.addSink(new Digest<>(hash)).setParallelism(rows.getParallelism());
  }

  private synchronized void start() {
    if (stopwatch == null) {
      stopwatch = new Stopwatch();
    }
  }

  private synchronized void finish(Digest<?> sink) {
    times = stopwatch.read();
    rows += sink.rows;
    checksum += sink.checksum;
  }

  private static final class Events extends Numbers<Event> {
    /** Events between watermarks. A poll for each would cost a trip through the task's mailbox. */
    private static final int BATCH = 1000;

    private final long events;

    Events(long events) {
      this.events = events;
    }

    @Override
    public Reader<Event> createReader(SourceReaderContext context) {
      return new Reader<>(context) {
        @Override
        public InputStatus pollNext(ReaderOutput<Event> out) {
          if (next < step) {
            pass.start();
          }
          long number = next;
          for (long end = Math.min(events, next + BATCH * step); number < end; number += step) {
            out.collect(Auctions.event(number), Auctions.time(number));
          }
          next = number;
          out.emitWatermark(new Watermark(Auctions.time(next) - 1));
          return next < events ? InputStatus.MORE_AVAILABLE : InputStatus.END_OF_INPUT;
        }
      };
    }
  }

  private static final class Digest<T> implements SinkFunction<T> {
    private final Measure<T> hash;
    private long rows;
    private long checksum;

    Digest(Measure<T> hash) {
      this.hash = hash;
    }

    @Override
    public void invoke(T row, Context context) {
      rows++;
      checksum += hash.of(row);
    }

    @Override
    public void finish() {
      pass.finish(this);
    }
  }
}
