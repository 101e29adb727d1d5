package ardea.storm;

import com.esotericsoftware.kryo.io.Input;
import com.esotericsoftware.kryo.io.Output;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.storm.generated.GlobalStreamId;
import org.apache.storm.serialization.KryoValuesDeserializer;
import org.apache.storm.serialization.KryoValuesSerializer;
import org.apache.storm.tuple.MessageId;
import org.apache.storm.tuple.TupleImpl;

/** Tuples between workers. Kryo encodes their values, unless all are of the commonest types. */
final class Codec {
  /** Each tuple begins with this, so that a parcel doesn't look like a handle. */
  private static final byte TUPLE = Outbox.LOCAL + 1;

  private static final int NULL = 0;
  private static final int TEXT = 1;
  private static final int LONG = 2;
  private static final int INTEGER = 3;

  private final Worker worker;
  private KryoValuesSerializer serializer;
  private KryoValuesDeserializer deserializer;

  Codec(Worker worker) {
    this.worker = worker;
  }

  void write(Output out, int from, int stream, int to, List<Object> values, MessageId id) {
    final int start = out.position();
    out.writeByte(TUPLE);
    out.writeVarInt(to, true);
    out.writeVarInt(from, true);
    out.writeVarInt(stream, true);
    if (id instanceof Anchor anchor) {
      out.writeVarInt(1, true);
      out.writeLong(anchor.root);
      out.writeLong(anchor.edge);
    } else {
      out.writeVarInt(id.getAnchorsToIds().size(), true);
      for (Map.Entry<Long, Long> entry : id.getAnchorsToIds().entrySet()) {
        out.writeLong(entry.getKey());
        out.writeLong(entry.getValue());
      }
    }
    int plain = out.position();
    if (writePlain(out, values)) {
      return;
    }
    out.setPosition(plain);
    out.writeVarInt(0, true);
    try {
      serializer = serializer == null ? new KryoValuesSerializer(worker.job.conf) : serializer;
      serializer.serializeInto(values, out);
    } catch (RuntimeException e) {
      out.setPosition(start);
      throw new IllegalArgumentException(
          ("a tuple on the stream `%s` can't go to another worker, since Kryo can't encode it;"
                  + " see `topology.kryo.register`")
              .formatted(worker.streams.get(stream).get_streamId()),
          e);
    }
  }

  private static boolean writePlain(Output out, List<Object> values) {
    out.writeVarInt(values.size() + 1, true);
    for (Object value : values) {
      if (value instanceof String text) {
        out.writeByte(TEXT);
        out.writeString(text);
      } else if (value instanceof Long number) {
        out.writeByte(LONG);
        out.writeVarLong(number, false);
      } else if (value instanceof Integer number) {
        out.writeByte(INTEGER);
        out.writeVarInt(number, false);
      } else if (value == null) {
        out.writeByte(NULL);
      } else {
        return false;
      }
    }
    return true;
  }

  /** The task that the next tuple is for. {@link #read} follows. */
  int readTask(Input in) {
    in.readByte();
    return in.readVarInt(true);
  }

  TupleImpl read(Input in) {
    int from = in.readVarInt(true);
    GlobalStreamId stream = worker.streams.get(in.readVarInt(true));
    MessageId id = readId(in);
    return new TupleImpl(
        worker.context, readValues(in), stream.get_componentId(), from, stream.get_streamId(), id);
  }

  private static MessageId readId(Input in) {
    int roots = in.readVarInt(true);
    if (roots <= 1) {
      return roots == 0 ? MessageId.makeUnanchored() : new Anchor(in.readLong(), in.readLong());
    }
    Map<Long, Long> edges = new HashMap<>();
    while (roots-- > 0) {
      edges.put(in.readLong(), in.readLong());
    }
    return MessageId.makeId(edges);
  }

  private List<Object> readValues(Input in) {
    int size = in.readVarInt(true) - 1;
    if (size < 0) {
      deserializer =
          deserializer == null ? new KryoValuesDeserializer(worker.job.conf) : deserializer;
      return deserializer.deserializeFrom(in);
    }
    List<Object> values = new ArrayList<>(size);
    while (size-- > 0) {
      switch (in.readByte()) {
        case TEXT -> values.add(in.readString());
        case LONG -> values.add(in.readVarLong(false));
        case INTEGER -> values.add(in.readVarInt(false));
        default -> values.add(null);
      }
    }
    return values;
  }
}
