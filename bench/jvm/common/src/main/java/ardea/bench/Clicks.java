package ardea.bench;

import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.time.Instant;

/** What the peers' jobs from Kafka to Kafka share. */
public final class Clicks {
  public static final String USAGE = "kafka BROKERS OUTPUT_TOPIC [OPTION=VALUE]";
  public static final Duration WINDOW = Duration.ofSeconds(10);

  /** The input of the first pass, which is not timed, and that of the second. */
  public static final String[] TOPICS = {"warmup", "clicks"};

  private Clicks() {}

  /** The fields of an event that the job needs. */
  public static final class Click {
    public long ts;
    public String page;
    public long amount;
  }

  /** Where a pass writes. */
  public static String output(String input, Arguments arguments) {
    return input.equals(TOPICS[0]) ? "scratch" : arguments.second();
  }

  /** One window's count and sum, as JSON. */
  public static byte[] row(String page, long start, long[] total) {
    String json =
        "{\"page\":\"%s\",\"window_start\":\"%s\",\"clicks\":%d,\"revenue\":%d}"
            .formatted(page, Instant.ofEpochMilli(start), total[0], total[1]);
    return json.getBytes(StandardCharsets.UTF_8);
  }
}
