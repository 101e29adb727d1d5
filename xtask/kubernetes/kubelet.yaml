apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: 10.244.0.1
authentication:
  x509: {clientCAFile: /run/cluster/ca.crt}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
volumePluginDir: /run/cluster/volume-plugins
resolvConf: ""

# The machine is taken as it is.
failCgroupV1: false
failSwapOn: false
makeIPTablesUtilChains: false
oomScoreAdj: 0
protectKernelDefaults: true

# A full disk neither evicts Pods nor removes images, which couldn't be pulled again.
evictionHard: {memory.available: 100Mi}
imageGCHighThresholdPercent: 100

# A container that has crashed before, and is found dead within this period, still waits for the
# kubelet's next attempt, which comes after 10 to 15 s or when the Pod changes.
featureGates: {KubeletCrashLoopBackOffMax: true}
crashLoopBackOff: {maxContainerRestartPeriod: 1s}
