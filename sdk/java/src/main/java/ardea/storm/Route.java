package ardea.storm;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import org.apache.storm.daemon.GrouperFactory;
import org.apache.storm.generated.GlobalStreamId;
import org.apache.storm.generated.Grouping;
import org.apache.storm.grouping.LoadAwareCustomStreamGrouping;
import org.apache.storm.grouping.LoadMapping;
import org.apache.storm.tuple.Fields;

/** One of an executor's streams, and how its readers' tasks are chosen. */
final class Route {
  /** A fields grouping has the positions of its key. Any other is left to Storm's grouper. */
  private record Reader(
      String component,
      LoadAwareCustomStreamGrouping grouper,
      int[] key,
      List<List<Integer>> targets) {

    List<Integer> choose(int task, List<Object> values) {
      if (key.length == 0) {
        if (grouper == GrouperFactory.DIRECT) {
          throw new IllegalArgumentException("Cannot do regular emit to direct stream");
        }
        return grouper.chooseTasks(task, values);
      }
      // As `Arrays.deepHashCode` of the key's values.
      int hash = 1;
      for (int position : key) {
        Object value = values.get(position);
        boolean isArray = value != null && value.getClass().isArray();
        hash *= 31;
        hash += isArray ? Arrays.deepHashCode(new Object[] {value}) - 31 : Objects.hashCode(value);
      }
      return targets.get(Math.floorMod(hash, targets.size()));
    }
  }

  final String stream;
  final int number;
  private final Worker worker;
  private final Reader[] readers;

  Route(Worker worker, String component, String stream) {
    this.worker = worker;
    this.stream = stream;
    number = worker.streams.indexOf(new GlobalStreamId(component, stream));
    Fields fields = worker.job.fields.get(component).get(stream);
    List<Reader> all = new ArrayList<>();
    var subscribers = worker.context.getTargets(component).getOrDefault(stream, Map.of());
    for (String id : subscribers.keySet().stream().filter(worker.job.hosted::contains).toList()) {
      Grouping grouping = subscribers.get(id);
      List<Integer> tasks = worker.job.tasks.get(id);
      List<String> key = grouping.is_set_fields() ? grouping.get_fields() : List.of();
      all.add(
          new Reader(
              id,
              GrouperFactory.mkGrouper(
                  worker.context, component, stream, fields, grouping, tasks, worker.job.conf),
              key.stream().mapToInt(fields::fieldIndex).toArray(),
              new ArrayList<>(tasks.stream().map(List::of).toList())));
    }
    readers = all.toArray(Reader[]::new);
  }

  /** The tasks that get a tuple. The list may be a grouper's own. */
  List<Integer> choose(int task, List<Object> values) {
    if (readers.length == 1) {
      return readers[0].choose(task, values);
    }
    List<Integer> all = new ArrayList<>();
    for (Reader reader : readers) {
      all.addAll(reader.choose(task, values));
    }
    return all;
  }

  /** That task, if it reads this stream. */
  List<Integer> direct(int task) {
    for (Reader reader : readers) {
      if (reader.component.equals(worker.job.components.get(task))) {
        if (reader.grouper != GrouperFactory.DIRECT) {
          throw new IllegalArgumentException(
              "Cannot emitDirect to a task expecting a regular grouping");
        }
        return List.of(task);
      }
    }
    return List.of();
  }

  void refresh(LoadMapping load) {
    for (Reader reader : readers) {
      reader.grouper.refreshLoad(load);
    }
  }
}
