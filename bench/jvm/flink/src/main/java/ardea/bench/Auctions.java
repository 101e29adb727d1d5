package ardea.bench;

/** The same Nexmark events as {@code bench/ardea/src/auction.rs} makes. */
public final class Auctions {
  /** One of the three is present. */
  public record Event(Person person, Auction auction, Bid bid) {}

  /** About 200 bytes. */
  public record Person(
      long id,
      String name,
      String email,
      String creditCard,
      String city,
      String state,
      long time,
      String extra) {}

  /** About 500 bytes. */
  public record Auction(
      long id,
      String itemName,
      String description,
      long initialBid,
      long reserve,
      long time,
      long expires,
      long seller,
      long category,
      String extra) {}

  /** About 100 bytes. */
  public record Bid(
      long auction, long bidder, long price, String channel, String url, long time, String extra) {}

  private static final long FIRST_ID = 1000;
  private static final String[] CITIES = {
    "Phoenix", "Los Angeles", "San Francisco", "Boise", "Portland", "Bend", "Seattle", "Cheyenne"
  };
  private static final String[] STATES = {"AZ", "CA", "ID", "OR", "WA", "WY"};
  private static final String[] CHANNELS = {"Google", "Facebook", "Baidu", "Apple"};
  private static final long[] POWERS = {1, 10, 100, 1000, 10_000, 100_000};
  private static final String POOL = pool();
  /** By length and start. Ardea's texts are slices of the pool, so these aren't copied either. */
  private static final String[] TEXTS = texts();

  private long random;

  private Auctions(long number) {
    random = mix(number);
  }

  static long time(long number) {
    return 1_577_836_800_000L + number / 100;
  }

  static Event event(long number) {
    Auctions maker = new Auctions(number);
    long round = number / 50;
    long place = number % 50;
    if (place == 0) {
      return new Event(maker.person(round, time(number)), null, null);
    } else if (place <= 3) {
      return new Event(null, maker.auction(round, place, time(number)), null);
    }
    return new Event(null, null, maker.bid(round, time(number)));
  }

  /** A row's hash. */
  static long digest(long... fields) {
    long hash = 0;
    for (long field : fields) {
      hash = (hash ^ field) * 0x9e3779b97f4a7c15L;
    }
    return mix(hash);
  }

  private Person person(long round, long time) {
    return new Person(
        FIRST_ID + round,
        text(8, 16),
        text(14, 22),
        text(19, 19),
        CITIES[below(CITIES.length)],
        STATES[below(STATES.length)],
        time,
        text(100, 150));
  }

  private Auction auction(long round, long place, long time) {
    long initialBid = price();
    return new Auction(
        FIRST_ID + round * 3 + place - 1,
        text(4, 20),
        text(20, 100),
        initialBid,
        initialBid + price(),
        time,
        time + 1 + below(33),
        id(round, 1000, 4, 0),
        10 + below(5),
        text(300, 444));
  }

  private Bid bid(long round, long time) {
    return new Bid(
        id(round * 3 + 2, 100, 2, 0),
        id(round, 1000, 4, 1),
        price(),
        CHANNELS[below(CHANNELS.length)],
        text(30, 44),
        time,
        text(20, 30));
  }

  private int below(long bound) {
    random = random * 6_364_136_223_846_793_005L + 1;
    return (int) ((random >>> 32) * bound >>> 32);
  }

  private String text(int shortest, int longest) {
    int start = below(512);
    return TEXTS[(shortest + below(longest - shortest + 1)) * 512 + start];
  }

  private static String[] texts() {
    String[] texts = new String[512 * 512];
    for (int at = 0; at < texts.length; at++) {
      texts[at] = POOL.substring(at % 512, at % 512 + at / 512);
    }
    return texts;
  }

  private long price() {
    long least = 100 * POWERS[below(POWERS.length)];
    return least + below(9 * least);
  }

  private long id(long newest, long mostActive, long odds, long hotOffset) {
    if (below(odds) > 0) {
      return FIRST_ID + newest / 100 * 100 + hotOffset;
    }
    long active = Math.min(mostActive, newest + 1);
    return FIRST_ID + newest + 1 - active + below(active + 10);
  }

  private static long mix(long value) {
    value = (value ^ value >>> 30) * 0xbf58476d1ce4e5b9L;
    value = (value ^ value >>> 27) * 0x94d049bb133111ebL;
    return value ^ value >>> 31;
  }

  private static String pool() {
    StringBuilder letters = new StringBuilder();
    for (int at = 0; at < 1024; at++) {
      letters.append((char) ('a' + (mix(at) >>> 32) % 26));
    }
    return letters.toString();
  }
}
