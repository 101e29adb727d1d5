//! The word count must be exact through the loss of each part of the cluster.

use std::time::{Duration, Instant};

use ardea_services::{Daemon, Kerberos};

use super::*;

const SUBMIT: &str = "submit count.yaml --containers 3 --set RATE=50 --set OUT=out";

impl Site {
    fn node(&self, host: &str) -> usize {
        (0..Hadoop::NODES).find(|&it| self.hadoop.node_host(it) == host).unwrap()
    }

    /// The processes of the first container, from the shell that starts it on.
    fn first_container(&self) -> Vec<u32> {
        let all = fs::read_dir("/proc")
            .unwrap()
            .filter_map(|it| it.ok()?.file_name().to_str()?.parse().ok());
        all.filter(|pid| {
            let words = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            words.replace('\0', "' '").contains("yarn-container' '0'")
                && fs::read_link(format!("/proc/{pid}/cwd"))
                    .is_ok_and(|it| it.starts_with(self.hadoop.folder()))
        })
        .collect()
    }
}

fn hosts(status: &Value) -> Vec<&str> {
    status["containers"].as_array().unwrap().iter().map(|it| it["host"].as_str().unwrap()).collect()
}

#[test]
fn word_count_is_exact_through_each_loss_on_yarn() {
    let mut site = Site::start(Options::default());
    site.home.ardea(SUBMIT).expect(0, &["submitted as application_"]);

    eprintln!("a replaced container returns to its host");
    let first = site.settle(|_| true);
    let status = site.kill_container();
    assert_eq!(hosts(&status), hosts(&first));

    eprintln!("one that is killed before it reaches the master is replaced too");
    send(&status["containers"][0], Signal::KILL);
    until(|| site.first_container().is_empty());
    until(|| site.first_container().into_iter().map(|it| signal(it, Signal::KILL)).count() > 0);
    let status = site.settle(|it| it["containers"][0]["restarts"] == 3);

    eprintln!("instances outlive a master, also when the next is long in coming");
    let mut master = status["master"].clone();
    for fault in [Signal::KILL, Signal::STOP] {
        send(&master, fault);
        let mut after = site.settle(|it| it["master"] != master);
        assert_eq!(pids(&after), pids(&status));
        master = after["master"].take();
    }

    eprintln!("a node is lost with the master on it, and its orphans leave by themselves");
    let address = site.application("count")["amHostHttpAddress"].take();
    let host = address.as_str().unwrap().split(':').next().unwrap();
    send(&master, Signal::STOP);
    site.hadoop.kill(Daemon::NodeManager(site.node(host))).unwrap();
    site.settle(|it| it["master"] != master && !hosts(it).contains(&host));
    send(&master, Signal::CONT);
    let orphans = status["containers"].as_array().unwrap().iter().filter(|it| it["host"] == host);
    orphans.chain([&master]).for_each(|it| until(|| !is_alive(&it["pid"])));
    site.hadoop.restart(Daemon::NodeManager(site.node(host))).unwrap();

    eprintln!("a node is lost under a container, whose orphan goes on until it is fenced");
    let status = site.settle(|_| true);
    let host = hosts(&status)[0];
    site.hadoop.kill(Daemon::NodeManager(site.node(host))).unwrap();
    site.settle(|it| !hosts(it).contains(&host));
    until(|| !is_alive(&status["containers"][0]["pid"]));
    site.hadoop.restart(Daemon::NodeManager(site.node(host))).unwrap();

    eprintln!("the ResourceManager restarts, once the master's first token is no longer valid");
    let rolls = || {
        let log = fs::read_to_string(site.hadoop.folder().join("ResourceManager0/log")).unwrap();
        ["Rolling master-key for amrm", "AMRMTokenSecretManager: Activating"]
            .map(|it| log.matches(it).count())
    };
    let (status, [rolled, _]) = (site.settle(|_| true), rolls());
    until(|| rolls()[1] > rolled);
    site.hadoop.restart(Daemon::ResourceManager(0)).unwrap();
    assert_eq!(pids(&site.settle(|_| true)), pids(&status));
    let after = site.kill_container();
    assert_eq!(after["master"], status["master"]);

    eprintln!("a node on which every launch fails is avoided");
    let broken = hosts(&after)[0];
    let copies = format!(
        "{}/NodeManager{}/local/usercache/*/filecache/*/*",
        site.hadoop.folder().display(),
        site.node(broken)
    );
    let copy = glob::glob(&copies)
        .unwrap()
        .flatten()
        .max_by_key(|it| it.metadata().unwrap().len())
        .unwrap();
    let mode = |mode| {
        fs::set_permissions(&copy, std::os::unix::fs::PermissionsExt::from_mode(mode)).unwrap()
    };
    mode(0o400);
    let status = site.kill_container();
    assert_ne!(hosts(&status)[0], broken);
    mode(0o500);

    eprintln!("no request is left over, and no container");
    until(|| {
        let metrics = &site.ask("metrics")["clusterMetrics"];
        (&metrics["containersPending"], &metrics["containersAllocated"]) == (&json!(0), &json!(4))
    });

    eprintln!("containers leave a node that is decommissioned");
    let host = hosts(&status)[0];
    site.hadoop.decommission(site.node(host)).unwrap();
    let status = site.settle(|it| !hosts(it).contains(&host));
    assert!(
        status["notices"]
            .to_string()
            .contains(&format!("moves, since {host} is being decommissioned"))
    );

    eprintln!("a frozen node doesn't hold up a stop");
    let frozen = site.hadoop.pid(Daemon::NodeManager(site.node(hosts(&status)[0]))).unwrap();
    signal(frozen, Signal::STOP);
    site.home.ardea("kill count").expect(0, &[]);
    assert_eq!(site.application("count")["finalStatus"], "KILLED");
    signal(frozen, Signal::CONT);
    site.finish("out");
}

#[test]
fn a_job_outlives_a_failover_and_its_first_tokens_with_kerberos_on_yarn() {
    let mut site = Site::start(Options { high_availability: true, kerberos: true });
    eprintln!("a ticket is enough for a short job");
    site.finish("short");

    let (kerberos, own) = (site.hadoop.kerberos().unwrap(), site.home.wrapper.clone());
    kerberos.log_in(&site.home.path("ticket"), Duration::from_secs(2)).unwrap();
    site.home.wrapper = format!("{own} KRB5CCNAME={}", site.home.path("ticket").display());
    until(|| site.home.ardea("status count").status != Some(0));
    site.home.ardea(SUBMIT).expect(2, &["expired", "kinit"]);

    eprintln!("a keytab needs no ticket");
    site.configure(&format!(
        "principal: {}, keytab: {}",
        Kerberos::USER,
        kerberos.keytab().display()
    ));
    let started = Instant::now();
    site.home.ardea(SUBMIT).expect(0, &[]);
    let status = site.settle(|_| true);
    site.hadoop.fail_over().unwrap();
    // The tokens that the containers were launched with last 30 seconds.
    let after = site.settle(|_| started.elapsed() > Duration::from_secs(45));
    assert_eq!((pids(&after), &after["master"]), (pids(&status), &status["master"]));
    let sink =
        after["instances"].as_array().unwrap().iter().find(|it| it["component"] == "copy").unwrap();
    send(sink, Signal::KILL);
    site.settle(|it| !pids(it).contains(&sink["pid"]));
    site.kill_container();
    send(&after["master"], Signal::KILL);
    site.settle(|it| it["master"] != after["master"]);
    site.home.ardea("kill count").expect(0, &[]);
    site.finish("out");
}
