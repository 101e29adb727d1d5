package org.apache.storm;

import ardea.storm.Submitter;
import java.util.List;
import java.util.Map;
import org.apache.storm.cluster.IStormClusterState;
import org.apache.storm.generated.ClusterSummary;
import org.apache.storm.generated.Credentials;
import org.apache.storm.generated.GetInfoOptions;
import org.apache.storm.generated.KillOptions;
import org.apache.storm.generated.Nimbus;
import org.apache.storm.generated.RebalanceOptions;
import org.apache.storm.generated.StormTopology;
import org.apache.storm.generated.SubmitOptions;
import org.apache.storm.generated.TopologyInfo;
import org.apache.storm.generated.TopologySummary;
import org.apache.storm.thrift.TException;
import org.apache.storm.utils.Utils;

/**
 * Comes before Storm's class of this name, so that no main class runs on Storm by accident. Its
 * topology runs where the {@code ardea} command puts it, in workers of its own.
 */
public class LocalCluster implements ILocalCluster {
  private final Nimbus.Iface nimbus = Submitter.nimbus();

  /** Makes one. */
  public LocalCluster() throws Exception {}

  /** Makes a cluster. Ardea has no use for what Storm's builder can be told. */
  public static class Builder {
    /** Makes it. */
    public LocalCluster build() throws Exception {
      return new LocalCluster();
    }
  }

  /** A topology that is killed when this is closed. */
  public class LocalTopology extends StormTopology implements ILocalTopology {
    private final String name;

    LocalTopology(String name, StormTopology topology) {
      super(topology);
      this.name = name;
    }

    @Override
    public void close() throws TException {
      killTopology(name);
    }
  }

  @Override
  public LocalTopology submitTopology(String name, Map<String, Object> conf, StormTopology topology)
      throws TException {
    return submitTopologyWithOpts(name, conf, topology, null);
  }

  @Override
  public LocalTopology submitTopologyWithOpts(
      String name, Map<String, Object> conf, StormTopology topology, SubmitOptions options)
      throws TException {
    StormSubmitter.submitTopology(name, conf, topology, options);
    return new LocalTopology(name, topology);
  }

  @Override
  public void close() throws Exception {
    for (TopologySummary topology : getTopologySummaries()) {
      KillOptions atOnce = new KillOptions();
      atOnce.set_wait_secs(0);
      killTopologyWithOpts(topology.get_name(), atOnce);
    }
  }

  @Override
  @SuppressWarnings("deprecation")
  public void shutdown() {
    try {
      close();
    } catch (Exception e) {
      throw Utils.wrapInRuntime(e);
    }
  }

  @Override
  public void uploadNewCredentials(String name, Credentials credentials) throws TException {
    nimbus.uploadNewCredentials(name, credentials);
  }

  @Override
  public void killTopology(String name) throws TException {
    nimbus.killTopology(name);
  }

  @Override
  public void killTopologyWithOpts(String name, KillOptions options) throws TException {
    nimbus.killTopologyWithOpts(name, options);
  }

  @Override
  public void activate(String name) throws TException {
    nimbus.activate(name);
  }

  @Override
  public void deactivate(String name) throws TException {
    nimbus.deactivate(name);
  }

  @Override
  public void rebalance(String name, RebalanceOptions options) throws TException {
    nimbus.rebalance(name, options);
  }

  @Override
  public String getTopologyConf(String id) throws TException {
    return nimbus.getTopologyConf(id);
  }

  @Override
  public StormTopology getTopology(String id) throws TException {
    return nimbus.getTopology(id);
  }

  @Override
  public ClusterSummary getClusterInfo() throws TException {
    return nimbus.getClusterInfo();
  }

  @Override
  public List<TopologySummary> getTopologySummaries() throws TException {
    return nimbus.getTopologySummaries();
  }

  @Override
  public TopologySummary getTopologySummaryByName(String name) throws TException {
    return nimbus.getTopologySummaryByName(name);
  }

  @Override
  public TopologySummary getTopologySummary(String id) throws TException {
    return nimbus.getTopologySummary(id);
  }

  @Override
  public TopologyInfo getTopologyInfo(String id) throws TException {
    return nimbus.getTopologyInfo(id);
  }

  @Override
  public TopologyInfo getTopologyInfoByName(String name) throws TException {
    return nimbus.getTopologyInfoByName(name);
  }

  @Override
  public TopologyInfo getTopologyInfoWithOpts(String id, GetInfoOptions options)
      throws TException {
    return nimbus.getTopologyInfoWithOpts(id, options);
  }

  @Override
  public TopologyInfo getTopologyInfoByNameWithOpts(String name, GetInfoOptions options)
      throws TException {
    return nimbus.getTopologyInfoByNameWithOpts(name, options);
  }

  @Override
  public IStormClusterState getClusterState() {
    throw new UnsupportedOperationException("Ardea keeps none of Storm's cluster state");
  }

  @Override
  public void advanceClusterTime(int seconds) {
    advanceClusterTime(seconds, 1);
  }

  @Override
  public void advanceClusterTime(int seconds, int step) {
    throw new UnsupportedOperationException("Ardea has no simulated time");
  }

  @Override
  public String getTrackedId() {
    return null;
  }
}
