//! The files that configure the cluster. Daemons and clients read the same ones.

use std::fs;
use std::path::Path;

use anyhow::Result;

use super::Hadoop;
use crate::Kerberos;

/// Hadoop refuses to roll a master key unless the interval is over three times the expiry of what
/// uses it. A queue may take the whole cluster while the other is idle.
const COMMON: &str = "
    ipc.client.connect.retry.interval=200
    dfs.replication=1
    dfs.heartbeat.interval=1
    dfs.namenode.safemode.extension=0
    dfs.datanode.hostname=localhost
    yarn.scheduler.minimum-allocation-mb=64
    yarn.scheduler.maximum-allocation-mb=4096
    yarn.scheduler.maximum-allocation-vcores=8
    yarn.nodemanager.resource.memory-mb=4096
    yarn.nodemanager.resource.cpu-vcores=8
    yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage=100
    yarn.resourcemanager.am.max-attempts=100
    yarn.resourcemanager.connect.retry-interval.ms=250
    yarn.resourcemanager.nodemanagers.heartbeat-interval-ms=200
    yarn.resourcemanager.recovery.enabled=true
    yarn.resourcemanager.work-preserving-recovery.scheduling-wait-ms=2000
    yarn.nm.liveness-monitor.expiry-interval-ms=6000
    yarn.am.liveness-monitor.expiry-interval-ms=10000
    yarn.resourcemanager.am-rm-tokens.master-key-rolling-interval-secs=40
    yarn.resourcemanager.nm-tokens.master-key-rolling-interval-secs=19
    yarn.resourcemanager.container-tokens.master-key-rolling-interval-secs=19
    yarn.node-labels.enabled=true
    yarn.resourcemanager.scheduler.monitor.enable=true
    yarn.resourcemanager.monitor.capacity.preemption.monitoring_interval=500
    yarn.resourcemanager.monitor.capacity.preemption.total_preemption_per_round=1
    yarn.resourcemanager.monitor.capacity.preemption.natural_termination_factor=1
    yarn.scheduler.capacity.maximum-am-resource-percent=1
    yarn.scheduler.capacity.root.queues=default,second
    yarn.scheduler.capacity.root.accessible-node-labels.fast.capacity=100";

const HIGH_AVAILABILITY: &str = "
    yarn.resourcemanager.ha.enabled=true
    yarn.resourcemanager.ha.automatic-failover.enabled=false
    yarn.resourcemanager.ha.rm-ids=rm0,rm1
    yarn.resourcemanager.cluster-id=ardea";

/// A DataNode without TLS or a privileged port starts only if it is told that this is a test.
const SECURE: &str = "
    hadoop.security.authentication=kerberos
    hadoop.user.group.static.mapping.overrides=ada=users;hdfs=supergroup;yarn=supergroup;dr.who=
    hadoop.proxyuser.yarn.hosts=*
    hadoop.proxyuser.yarn.groups=*
    ignore.secure.ports.for.testing=true
    dfs.block.access.token.enable=true
    dfs.data.transfer.protection=authentication
    dfs.namenode.delegation.token.max-lifetime=100000
    dfs.namenode.delegation.token.renew-interval=30000
    yarn.resourcemanager.proxy-user-privileges.enabled=true";

const LOGGING: &str = "log4j.rootLogger=INFO,console
log4j.appender.console=org.apache.log4j.ConsoleAppender
log4j.appender.console.target=System.err
log4j.appender.console.layout=org.apache.log4j.PatternLayout
log4j.appender.console.layout.ConversionPattern=%d{ISO8601} %p %c{1}: %m%n
";

impl Hadoop {
    pub(super) fn name_node_web_address(&self) -> String {
        format!("localhost:{}", self.ports.get(1))
    }

    pub(super) fn resource_manager_web_address(&self, index: usize) -> String {
        format!("localhost:{}", self.ports.get(10 + 5 * index as u16))
    }

    pub(super) fn node_id(&self, index: usize) -> String {
        format!("{}:{}", self.node_host(index), self.ports.get(5))
    }

    /// What sets one NodeManager apart from the others.
    pub(super) fn node_settings(&self, index: usize, folder: &Path) -> [String; 6] {
        let (host, folder) = (self.node_host(index), folder.display());
        [
            format!("hostname={host}"),
            format!("address={}", self.node_id(index)),
            format!("localizer.address={host}:{}", self.ports.get(6)),
            format!("webapp.address={host}:{}", self.ports.get(7)),
            format!("local-dirs={folder}/local"),
            format!("log-dirs={folder}/containers"),
        ]
        .map(|it| format!("-Dyarn.nodemanager.{it}"))
    }

    pub(super) fn write_settings(&self) -> Result<()> {
        let (conf, settings) = (self.conf_dir(), self.settings());
        fs::create_dir(&conf)?;
        let mut rest: Vec<_> =
            settings.lines().filter_map(|it| it.trim().split_once('=')).collect();
        for (file, prefix) in [
            ("capacity-scheduler.xml", "yarn.scheduler.capacity."),
            ("yarn-site.xml", "yarn."),
            ("hdfs-site.xml", "dfs."),
            ("core-site.xml", ""),
        ] {
            let mut text = "<?xml version=\"1.0\"?>\n<configuration>\n".to_owned();
            for (name, value) in rest.extract_if(.., |(name, _)| name.starts_with(prefix)) {
                text +=
                    &format!("<property><name>{name}</name><value>{value}</value></property>\n");
            }
            fs::write(conf.join(file), text + "</configuration>\n")?;
        }
        fs::write(conf.join("log4j.properties"), LOGGING)?;
        fs::write(self.folder().join("excluded"), "")?;
        // Java looks names up here alone, so no name server can delay or rename a node.
        let machine = rustix::system::uname();
        let machine = machine.nodename().to_string_lossy();
        Ok(fs::write(self.folder().join("hosts"), format!("127.0.0.1 localhost {machine}\n"))?)
    }

    fn settings(&self) -> String {
        let (folder, jars) = (self.folder().display(), self.jars.display());
        let [files, data, data_ipc, data_web] = [0, 2, 3, 4].map(|it| self.ports.get(it));
        let properties = self.properties().join(" ");
        let mut all = format!(
            "{COMMON}
            fs.defaultFS=hdfs://localhost:{files}
            dfs.namenode.http-address={}
            dfs.namenode.name.dir=file://{folder}/names
            dfs.datanode.data.dir=file://{folder}/blocks
            dfs.datanode.address=127.0.0.1:{data}
            dfs.datanode.ipc.address=127.0.0.1:{data_ipc}
            dfs.datanode.http.address=127.0.0.1:{data_web}
            yarn.nodemanager.admin-env.JAVA_TOOL_OPTIONS={properties}
            yarn.application.classpath={folder}/conf,{jars}/*
            yarn.resourcemanager.fs.state-store.uri=file://{folder}/state
            yarn.resourcemanager.nodes.exclude-path={folder}/excluded
            yarn.node-labels.fs-store.root-dir=file://{folder}/labels",
            self.name_node_web_address()
        );
        for queue in ["default", "second"] {
            for setting in
                ["capacity=50", "user-limit-factor=2", "accessible-node-labels.fast.capacity=50"]
            {
                all += &format!("\nyarn.scheduler.capacity.root.{queue}.{setting}");
            }
        }
        for index in 0..self.resource_managers() {
            let id = if self.high_availability { format!(".rm{index}") } else { String::new() };
            all += &format!("\nyarn.resourcemanager.hostname{id}=localhost");
            let services = ["webapp.", "", "scheduler.", "resource-tracker.", "admin."];
            for (service, offset) in services.into_iter().zip(10 + 5 * index as u16..) {
                let port = self.ports.get(offset);
                all += &format!("\nyarn.resourcemanager.{service}address{id}=localhost:{port}");
            }
        }
        // With Kerberos, a NodeManager dies on reading a container's log unless it has Hadoop's
        // native library, which is in none of the jars.
        all += &format!("\nyarn.log-aggregation-enable={}", self.kerberos.is_none());
        if self.high_availability {
            all += HIGH_AVAILABILITY;
        }
        if let Some(kerberos) = &self.kerberos {
            all += SECURE;
            all += &format!(
                "\nyarn.nodemanager.admin-env.KRB5_CONFIG={}",
                kerberos.configuration().display()
            );
            let (keytab, realm) = (kerberos.service_keytab(), Kerberos::REALM);
            for (prefix, principal_key, keytab_key, principal) in [
                ("dfs.namenode", "kerberos.principal", "keytab.file", "hdfs/_HOST"),
                ("dfs.datanode", "kerberos.principal", "keytab.file", "hdfs/_HOST"),
                ("dfs.web.authentication.kerberos", "principal", "keytab", "HTTP/_HOST"),
                ("yarn.resourcemanager", "principal", "keytab", "yarn/_HOST"),
                ("yarn.nodemanager", "principal", "keytab", "yarn/localhost"),
            ] {
                all += &format!("\n{prefix}.{principal_key}={principal}@{realm}");
                all += &format!("\n{prefix}.{keytab_key}={}", keytab.display());
            }
        }
        all
    }
}
