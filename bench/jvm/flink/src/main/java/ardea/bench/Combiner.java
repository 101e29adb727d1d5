package ardea.bench;

import ardea.bench.Nexmark.Measure;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.BinaryOperator;
import org.apache.flink.api.common.functions.AggregateFunction;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.api.watermark.Watermark;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;

/**
 * Aggregates each pane of time before a shuffle, as Flink SQL's local aggregation does. Its input
 * is in time order. It is emptied before each barrier, so it has no state to checkpoint.
 */
final class Combiner<T, A> extends AbstractStreamOperator<T>
    implements OneInputStreamOperator<T, T> {
  private final long length;
  private final AggregateFunction<T, A, List<T>> function;
  private transient A pane;
  private long end;

  private Combiner(long length, AggregateFunction<T, A, List<T>> function) {
    this.length = length;
    this.function = function;
  }

  static <T, A> DataStream<T> combine(
      DataStream<T> input, long length, AggregateFunction<T, A, List<T>> function) {
    return input.transform("combine", input.getType(), new Combiner<>(length, function));
  }

  @Override
  public void processElement(StreamRecord<T> record) {
    long time = record.getTimestamp();
    if (pane == null || time >= end) {
      flush();
      pane = function.createAccumulator();
      end = time - time % length + length;
    }
    pane = function.add(record.getValue(), pane);
  }

  @Override
  public void processWatermark(Watermark mark) throws Exception {
    if (mark.getTimestamp() >= end - 1) {
      flush();
    }
    if (pane == null || mark.getTimestamp() < end - length) {
      super.processWatermark(mark);
    } else {
      super.processWatermark(new Watermark(end - length - 1));
    }
  }

  @Override
  public void prepareSnapshotPreBarrier(long checkpoint) {
    flush();
  }

  private void flush() {
    if (pane != null) {
      function.getResult(pane).forEach(value -> output.collect(new StreamRecord<>(value, end - 1)));
      pane = null;
    }
  }

  interface Reduce<T> extends BinaryOperator<T>, Serializable {}

  /** Reduces the records of each key. */
  record ByKey<T>(Measure<T> key, Reduce<T> reduce)
      implements AggregateFunction<T, Map<Long, T>, List<T>> {
    @Override
    public Map<Long, T> createAccumulator() {
      return new HashMap<>();
    }

    @Override
    public Map<Long, T> add(T record, Map<Long, T> all) {
      all.merge(key.of(record), record, reduce);
      return all;
    }

    @Override
    public List<T> getResult(Map<Long, T> all) {
      return new ArrayList<>(all.values());
    }

    @Override
    public Map<Long, T> merge(Map<Long, T> all, Map<Long, T> others) {
      others.values().forEach(record -> add(record, all));
      return all;
    }
  }

  /** Keeps the records with the highest score. */
  record Top<T>(Measure<T> score) implements AggregateFunction<T, List<T>, List<T>> {
    @Override
    public List<T> createAccumulator() {
      return new ArrayList<>();
    }

    @Override
    public List<T> add(T record, List<T> best) {
      long lead = best.isEmpty() ? 0 : score.of(record) - score.of(best.get(0));
      if (lead > 0) {
        best.clear();
      }
      if (lead >= 0) {
        best.add(record);
      }
      return best;
    }

    @Override
    public List<T> getResult(List<T> best) {
      return best;
    }

    @Override
    public List<T> merge(List<T> best, List<T> others) {
      others.forEach(record -> add(record, best));
      return best;
    }
  }
}
