package ardea.storm;

import com.esotericsoftware.kryo.io.Output;
import java.io.IOException;
import java.util.Map;
import java.util.Set;
import org.apache.storm.tuple.MessageId;

/** The id of a tuple that is in one tree, as most are. It needs no map. */
final class Anchor extends MessageId {
  final long root;
  final long edge;

  Anchor(long root, long edge) {
    super(null);
    this.root = root;
    this.edge = edge;
  }

  @Override
  public Map<Long, Long> getAnchorsToIds() {
    return Map.of(root, edge);
  }

  @Override
  public Set<Long> getAnchors() {
    return Set.of(root);
  }

  @Override
  public int hashCode() {
    return getAnchorsToIds().hashCode();
  }

  @Override
  public boolean equals(Object other) {
    return other instanceof MessageId id && getAnchorsToIds().equals(id.getAnchorsToIds());
  }

  @Override
  public String toString() {
    return getAnchorsToIds().toString();
  }

  @Override
  public void serialize(Output out) throws IOException {
    MessageId.makeRootId(root, edge).serialize(out);
  }
}
