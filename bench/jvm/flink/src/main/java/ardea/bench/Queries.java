package ardea.bench;

import static ardea.bench.Auctions.digest;
import static ardea.bench.Combiner.combine;

import ardea.bench.Auctions.Bid;
import ardea.bench.Auctions.Event;
import ardea.bench.Combiner.ByKey;
import ardea.bench.Combiner.Top;
import ardea.bench.Nexmark.Measure;
import java.io.IOException;
import java.io.Serializable;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.ListState;
import org.apache.flink.api.common.state.ListStateDescriptor;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.api.java.tuple.Tuple4;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.streaming.api.functions.co.RichCoFlatMapFunction;
import org.apache.flink.streaming.api.functions.windowing.ProcessWindowFunction;
import org.apache.flink.streaming.api.windowing.assigners.SlidingEventTimeWindows;
import org.apache.flink.streaming.api.windowing.assigners.TumblingEventTimeWindows;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;
import org.apache.flink.util.Collector;

/** The Nexmark queries. {@code bench/ardea/src/auction.rs} defines their rows. */
public final class Queries {
  private static final long WINDOW = 10_000;
  private static final long SLIDE = 2000;
  private static final Set<String> STATES = Set.of("OR", "ID", "CA");
  private static final TypeInformation<Tally> TALLY = Types.POJO(Tally.class);
  private static final TypeInformation<Tuple4<String, String, String, Long>> SELLER =
      Types.TUPLE(Types.STRING, Types.STRING, Types.STRING, Types.LONG);

  /** The bids of an auction or a bidder between two times. */
  public record Tally(long id, long bids, long first, long last) {
    Tally plus(Tally other) {
      return new Tally(
          id, bids + other.bids, Math.min(first, other.first), Math.max(last, other.last));
    }
  }

  /** What is known of a person in a window. The name is null unless they joined in it. */
  public record Newcomer(long id, String name, boolean sells, long time) {
    Newcomer plus(Newcomer other) {
      return new Newcomer(id, name == null ? other.name : name, sells || other.sells, time);
    }
  }

  /** Filters and projects in one step. Null drops the event. */
  private interface Selection<T> extends Serializable {
    T of(Event event);
  }

  static void add(String query, DataStream<Event> events) {
    switch (query) {
      case "q0" -> Nexmark.digest(bids(events), Queries::hash);
      case "q1" -> Nexmark.digest(bids(events).map(Queries::inEuros), Queries::hash);
      case "q2" ->
          Nexmark.digest(
              bids(events).filter(bid -> bid.auction() % 123 == 0),
              bid -> digest(bid.auction(), bid.price()));
      case "q3" -> localItems(events);
      case "q5" -> hotItems(events);
      case "q7" -> Nexmark.digest(top(bids(events), WINDOW, Bid::price), Queries::hash);
      case "q8" -> newSellers(events);
      case "q11" -> sessions(events);
      default -> throw new IllegalArgumentException("usage: " + FlinkPeer.USAGE);
    }
  }

  private static long hash(Bid bid) {
    return digest(bid.auction(), bid.bidder(), bid.price(), bid.time(), bid.extra().length());
  }

  private static Bid inEuros(Bid it) {
    long price = it.price() * 908 / 1000;
    return new Bid(it.auction(), it.bidder(), price, it.channel(), it.url(), it.time(), it.extra());
  }

  private static <T> DataStream<T> select(
      DataStream<Event> events, TypeInformation<T> type, Selection<T> selection) {
    return events.flatMap(
        (event, out) -> {
          T selected = selection.of(event);
          if (selected != null) {
            out.collect(selected);
          }
        },
        type);
  }

  private static DataStream<Bid> bids(DataStream<Event> events) {
    return select(events, Types.POJO(Bid.class), Event::bid);
  }

  private static DataStream<Tally> tallies(DataStream<Event> events, Measure<Bid> id) {
    Selection<Tally> one =
        event -> {
          Bid it = event.bid();
          return it == null ? null : new Tally(id.of(it), 1, it.time(), it.time());
        };
    return combine(select(events, TALLY, one), SLIDE, new ByKey<>(Tally::id, Tally::plus));
  }

  private static <T> DataStream<T> top(DataStream<T> input, long length, Measure<T> score) {
    TypeInformation<List<T>> list = Types.LIST(input.getType());
    return combine(input, length, new Top<>(score))
        .windowAll(TumblingEventTimeWindows.of(Duration.ofMillis(length)))
        .aggregate(new Top<>(score), list, list)
        .<T>flatMap((best, out) -> best.forEach(out::collect), input.getType())
        .setParallelism(1);
  }

  private static void localItems(DataStream<Event> events) {
    Selection<Tuple4<String, String, String, Long>> seller =
        event -> {
          var it = event.person();
          boolean local = it != null && STATES.contains(it.state());
          return local ? Tuple4.of(it.name(), it.city(), it.state(), it.id()) : null;
        };
    Selection<Tuple2<Long, Long>> item =
        event -> {
          var it = event.auction();
          return it != null && it.category() == 10 ? Tuple2.of(it.seller(), it.id()) : null;
        };
    Nexmark.digest(
        select(events, SELLER, seller)
            .connect(select(events, Types.TUPLE(Types.LONG, Types.LONG), item))
            .keyBy(it -> it.f3, it -> it.f0, Types.LONG)
            .flatMap(new Join(), SELLER),
        row -> digest(row.f0.length(), row.f1.length(), row.f2.length(), row.f3));
  }

  private static void hotItems(DataStream<Event> events) {
    var windows = SlidingEventTimeWindows.of(Duration.ofMillis(WINDOW), Duration.ofMillis(SLIDE));
    // A map for each group of auctions spares a timer for each auction, and is 3 times as fast.
    DataStream<Tally> counts =
        tallies(events, Bid::auction)
            .keyBy(it -> it.id / 1024, Types.LONG)
            .window(windows)
            .aggregate(
                new ByKey<>(Tally::id, Tally::plus),
                new Hottest(),
                Types.MAP(Types.LONG, TALLY),
                Types.LIST(TALLY),
                TALLY);
    Nexmark.digest(top(counts, SLIDE, Tally::bids), row -> digest(row.id, row.bids, row.last));
  }

  private static void newSellers(DataStream<Event> events) {
    Selection<Newcomer> fact =
        it -> {
          if (it.person() != null) {
            return new Newcomer(it.person().id(), it.person().name(), false, it.person().time());
          }
          var item = it.auction();
          return item == null ? null : new Newcomer(item.seller(), null, true, item.time());
        };
    DataStream<Newcomer> facts = select(events, Types.POJO(Newcomer.class), fact);
    Nexmark.digest(
        combine(facts, SLIDE, new ByKey<>(Newcomer::id, Newcomer::plus))
            .keyBy(Newcomer::id, Types.LONG)
            .window(TumblingEventTimeWindows.of(Duration.ofMillis(WINDOW)))
            .reduce(Newcomer::plus)
            .filter(it -> it.sells && it.name != null),
        row -> digest(row.id, row.name.length(), row.time - row.time % WINDOW));
  }

  private static void sessions(DataStream<Event> events) {
    Nexmark.digest(
        tallies(events, Bid::bidder).keyBy(Tally::id, Types.LONG).process(new Sessions(), TALLY),
        row -> digest(row.id, row.bids, row.first, row.last + WINDOW));
  }

  /** The auctions of a group that have most bids in a window. */
  private static final class Hottest
      extends ProcessWindowFunction<List<Tally>, Tally, Long, TimeWindow> {
    @Override
    public void process(
        Long group, Context context, Iterable<List<Tally>> sums, Collector<Tally> out) {
      for (Tally it : new Top<>(Tally::bids).merge(new ArrayList<>(), sums.iterator().next())) {
        out.collect(new Tally(it.id, it.bids, it.first, context.window().getEnd()));
      }
    }
  }

  /** Faster than Flink's session windows, which also merge sessions that merely touch. */
  private static final class Sessions extends KeyedProcessFunction<Long, Tally, Tally> {
    private transient ValueState<List<Tally>> state;

    @Override
    public void open(OpenContext context) {
      state = getRuntimeContext().getState(new ValueStateDescriptor<>("open", Types.LIST(TALLY)));
    }

    @Override
    public void processElement(Tally tally, Context context, Collector<Tally> out)
        throws IOException {
      List<Tally> open = new ArrayList<>(1);
      for (Tally other : Objects.requireNonNullElse(state.value(), List.<Tally>of())) {
        if (tally.first < other.last + WINDOW && other.first < tally.last + WINDOW) {
          tally = tally.plus(other);
        } else {
          open.add(other);
        }
      }
      open.add(tally);
      state.update(open);
      // Tallies bear the time of their pane's end, so those of a pane share a timer.
      context.timerService().registerEventTimeTimer(context.timestamp() + WINDOW);
    }

    @Override
    public void onTimer(long time, OnTimerContext context, Collector<Tally> out)
        throws IOException {
      List<Tally> open = new ArrayList<>(1);
      for (Tally session : Objects.requireNonNullElse(state.value(), List.<Tally>of())) {
        if (session.last + WINDOW <= time) {
          out.collect(session);
        } else {
          open.add(session);
        }
      }
      state.update(open.isEmpty() ? null : open);
    }
  }

  /** Keeps each seller, and an auction only until its seller comes. */
  private static final class Join
      extends RichCoFlatMapFunction<
          Tuple4<String, String, String, Long>,
          Tuple2<Long, Long>,
          Tuple4<String, String, String, Long>> {
    private transient ValueState<Tuple4<String, String, String, Long>> seller;
    private transient ListState<Long> waiting;

    @Override
    public void open(OpenContext context) {
      seller = getRuntimeContext().getState(new ValueStateDescriptor<>("seller", SELLER));
      waiting = getRuntimeContext().getListState(new ListStateDescriptor<>("waiting", Types.LONG));
    }

    @Override
    public void flatMap1(
        Tuple4<String, String, String, Long> person,
        Collector<Tuple4<String, String, String, Long>> out)
        throws Exception {
      seller.update(person);
      for (Long auction : waiting.get()) {
        out.collect(Tuple4.of(person.f0, person.f1, person.f2, auction));
      }
      waiting.clear();
    }

    @Override
    public void flatMap2(
        Tuple2<Long, Long> auction, Collector<Tuple4<String, String, String, Long>> out)
        throws Exception {
      var person = seller.value();
      if (person == null) {
        waiting.add(auction.f1);
      } else {
        out.collect(Tuple4.of(person.f0, person.f1, person.f2, auction.f1));
      }
    }
  }
}
