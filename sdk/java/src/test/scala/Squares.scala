import org.apache.storm.{Config, StormSubmitter}
import org.apache.storm.spout.SpoutOutputCollector
import org.apache.storm.task.TopologyContext
import org.apache.storm.topology.base.{BaseBasicBolt, BaseRichSpout}
import org.apache.storm.topology.{BasicOutputCollector, OutputFieldsDeclarer, TopologyBuilder}
import org.apache.storm.tuple.{Fields, Tuple, Values}

final case class Side(length: Int)

final class Sides extends BaseRichSpout {
  override def open(conf: java.util.Map[String, AnyRef], context: TopologyContext, out: SpoutOutputCollector): Unit =
    (0 until 10).foreach(length => out.emit(new Values(Side(length))))
  override def nextTuple(): Unit = ()
  override def declareOutputFields(declarer: OutputFieldsDeclarer): Unit = declarer.declare(new Fields("side"))
}

final class Squarer extends BaseBasicBolt {
  override def execute(tuple: Tuple, out: BasicOutputCollector): Unit = tuple.getValue(0) match {
    case Side(length) => println(s"square ${length * length}")
  }
  override def declareOutputFields(declarer: OutputFieldsDeclarer): Unit = ()
}

/** Its case class has no Kryo registration, which one worker doesn't need. */
object Squares {
  def main(arguments: Array[String]): Unit = {
    val builder = new TopologyBuilder
    builder.setSpout("sides", new Sides)
    builder.setBolt("squares", new Squarer, 2).fieldsGrouping("sides", new Fields("side"))
    StormSubmitter.submitTopology("squares", new Config, builder.createTopology)
  }
}
