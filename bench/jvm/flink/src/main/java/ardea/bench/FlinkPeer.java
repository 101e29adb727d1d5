package ardea.bench;

import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichFlatMapFunction;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.source.legacy.RichParallelSourceFunction;
import org.apache.flink.util.Collector;

/** Flink's side of the benchmarks, and its word count on a mini cluster. */
public final class FlinkPeer {
  static final String USAGE =
      """
      wordcount CORPUS LINES [warmup=LINES] [FLINK_OPTION=VALUE]
             nexmark q0|q1|q2|q3|q5|q7|q8|q11 EVENTS [warmup=EVENTS] [FLINK_OPTION=VALUE]
             recovery STATE_MEGABYTES [FLINK_OPTION=VALUE]
             restore|adapt paced|pressed [FLINK_OPTION=VALUE]\
      """;

  private static volatile WordCount pass;

  /** Runs a workload, and prints its report. */
  public static void main(String[] args) throws Exception {
    switch (args.length == 0 ? "" : args[0]) {
      case "nexmark" -> Nexmark.run(Arguments.parse(args, USAGE, "nexmark"));
      case "kafka" -> KafkaJob.run(Arguments.parse(args, Clicks.USAGE, "kafka"));
      case "recovery" -> Recovery.run(Arguments.parse(args, 1, USAGE, "recovery"));
      case "restore", "adapt" ->
          Recovery.rescale(Arguments.parse(args, 1, USAGE, args[0]), args[0].equals("adapt"));
      default -> countWords(Arguments.parse(args, USAGE, "wordcount"));
    }
  }

  /** The settings that all workloads start from. */
  static Configuration configuration() {
    Configuration config = new Configuration();
    config.setString("pipeline.object-reuse", "true");
    config.setString("state.backend.type", "hashmap");
    for (String server : new String[] {"jobmanager", "taskmanager"}) {
      config.setString(server + ".bind-host", "127.0.0.1");
    }
    config.setString("rest.bind-address", "127.0.0.1");
    return config;
  }

  /** Those settings, with no Kryo and with exactly-once checkpoints to a folder every second. */
  static Configuration checkpointed(Path folder) {
    Configuration config = configuration();
    config.setString("pipeline.generic-types", "false");
    config.setString("execution.checkpointing.interval", "1s");
    config.setString("execution.checkpointing.dir", folder.toUri().toString());
    return config;
  }

  /** Runs the job twice, and reports the second pass. */
  private static void countWords(Arguments arguments) throws Exception {
    final long[] passes = {
      Long.parseLong(arguments.take("warmup", "2000000")), Long.parseLong(arguments.second())
    };
    Configuration config = configuration();
    arguments.settings().forEach(config::setString);

    String[] corpus = WordCount.load(arguments.first());
    for (long lines : passes) {
      pass = new WordCount(corpus, lines);
      System.gc();
      var env = StreamExecutionEnvironment.createLocalEnvironment(WordCount.PARALLELISM, config);
      env.addSource(new Lines())
          .<String>flatMap((line, out) -> WordCount.split(line, out::collect), Types.STRING)
          .keyBy(word -> word, Types.STRING)
          .flatMap(new Counter());
      env.execute();
    }
    System.out.println(pass.report.join());
  }

  private static final class Lines extends RichParallelSourceFunction<String> {
    private volatile boolean cancelled;

    @Override
    public void run(SourceContext<String> out) {
      WordCount job = pass;
      job.start();
      long index = getRuntimeContext().getTaskInfo().getIndexOfThisSubtask();
      for (; index < job.lines && !cancelled; index += WordCount.PARALLELISM) {
        out.collect(job.line(index));
      }
    }

    @Override
    public void cancel() {
      cancelled = true;
    }
  }

  /** Heap state holds objects, so a count is raised in place, with one look-up a word. */
  private static final class Counter extends RichFlatMapFunction<String, Void> {
    /** The state's cells again, for the report: a function can't list its keys. */
    private final Map<String, long[]> cells = new HashMap<>();

    private transient ValueState<long[]> state;

    @Override
    public void open(OpenContext context) {
      state = getRuntimeContext().getState(new ValueStateDescriptor<>("count", long[].class));
    }

    @Override
    public void flatMap(String word, Collector<Void> out) throws Exception {
      long[] count = state.value();
      if (count == null) {
        count = new long[1];
        state.update(count);
        cells.put(word, count);
      }
      count[0]++;
    }

    @Override
    public void close() {
      pass.finish(cells);
    }
  }
}
