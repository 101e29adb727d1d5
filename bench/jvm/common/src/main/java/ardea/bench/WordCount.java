package ardea.bench;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;

/** One pass of word count, timed from the first line until the last counter has finished. */
public final class WordCount {
  /** The number of splitters, and of counters. */
  public static final int PARALLELISM = 2;

  public final long lines;
  public final CompletableFuture<String> report = new CompletableFuture<>();
  private final String[] corpus;
  private final List<Map<String, long[]>> counters = new ArrayList<>();
  private Stopwatch stopwatch;

  /** A pass over {@code lines} lines, which cycle through the corpus. */
  public WordCount(String[] corpus, long lines) {
    this.corpus = corpus;
    this.lines = lines;
  }

  /** Loads a corpus. */
  public static String[] load(String path) throws IOException {
    return Files.readAllLines(Path.of(path)).toArray(String[]::new);
  }

  /** Splits at single spaces, without the list and the array of {@link String#split}. */
  public static void split(String line, Consumer<String> words) {
    int start = 0;
    for (int end; (end = line.indexOf(' ', start)) >= 0; start = end + 1) {
      words.accept(line.substring(start, end));
    }
    words.accept(line.substring(start));
  }

  /** The corpus repeats without end. */
  public String line(long index) {
    return corpus[(int) (index % corpus.length)];
  }

  /** Each source calls this before its first line. */
  public synchronized void start() {
    if (stopwatch == null) {
      stopwatch = new Stopwatch();
    }
  }

  /** Each counter calls this after its last word. The last call completes the report. */
  public synchronized void finish(Map<String, long[]> counts) {
    counters.add(counts);
    if (counters.size() < PARALLELISM) {
      return;
    }
    String times = stopwatch.read();
    long distinct = 0;
    long words = 0;
    long checksum = 0;
    for (Map<String, long[]> counter : counters) {
      distinct += counter.size();
      words += counter.values().stream().mapToLong(count -> count[0]).sum();
      checksum += checksum(counter);
    }
    counters.clear();
    String json = "{%s,\"distinct\":%d,\"words\":%d,\"checksum\":\"%s\"}";
    report.complete(
        String.format(Locale.ROOT, json, times, distinct, words, Long.toUnsignedString(checksum)));
  }

  /** A sum that changes with any word's count. */
  public static long checksum(Map<String, long[]> counts) {
    return counts.entrySet().stream().mapToLong(it -> it.getValue()[0] * fnv1a(it.getKey())).sum();
  }

  private static long fnv1a(String ascii) {
    long hash = 0xcbf29ce484222325L;
    for (int i = 0; i < ascii.length(); i++) {
      hash = (hash ^ ascii.charAt(i)) * 0x100000001b3L;
    }
    return hash;
  }
}
