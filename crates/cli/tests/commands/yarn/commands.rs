//! Each command, each mistake, and Hadoop's own tools.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use super::*;
use crate::dashboard::curl;

const SUBMIT: &str = "submit count.yaml --set RATE=200 --set OUT=out";

#[test]
fn commands_and_mistakes_on_yarn() {
    let site = Site::start(Options::default());
    for part in [
        appending,
        manage,
        update,
        storm,
        python,
        conform,
        docs,
        mistakes,
        arguments_and_failures,
        shell,
        preemption,
        waiting,
    ] {
        part(&site);
        site.configure("");
    }
}

/// To HDFS's client, a small file is empty while someone appends to it.
fn appending(Site { home, hadoop, .. }: &Site) {
    let hdfs = ardea_hdfs::Hdfs::new(ardea_yarn::Config::read(&hadoop.conf_dir()).unwrap());
    let ((_, client, path), runtime) =
        (hdfs.locate("hdfs:///in/a.txt".as_ref()).unwrap(), ardea_yarn::runtime());
    let mut writer = runtime.block_on(client.append(&path)).unwrap();
    assert_eq!(runtime.block_on(client.read(&path)).unwrap().file_length(), 0);
    home.job("in: {use: file.read, path: 'hdfs:///in'}\nout: {use: stdout, from: in}");
    home.ardea("check job.yaml").expect(2, &["open for writing"]);
    runtime.block_on(writer.close()).unwrap();
    home.ardea("check job.yaml").expect(0, &[]);
    home.ardea("check @wordcount.yaml --set INPUT=hdfs://in").expect(2, &["write `hdfs:///in`"]);
}

fn manage(site @ Site { home, .. }: &Site) {
    home.write("clusters.yaml", "yarn: {tags: [nightly]}");
    let ardea = |words: &str| home.ardea(&format!("{words} --cluster yarn")).expect(0, &[]).stdout;
    assert_eq!(ardea(&format!("{SUBMIT} --queue second")), "count: running\n");
    home.ardea(&format!("{SUBMIT} --cluster yarn")).expect(2, &["already running"]);
    for (words, said) in [
        ("list", "count  running"),
        ("status count", "running (application_"),
        ("deactivate count", "paused"),
        ("activate count", "running"),
        ("restart count", "running"),
    ] {
        assert!(ardea(words).contains(said), "{words}");
    }
    until(|| ardea("state count counts").contains("größe"));
    until(|| ardea("logs count container-0").contains("generation 2 is process"));
    assert_eq!(ardea("dead-letters count"), "");

    site.configure("");
    let (application, status) = (site.application("count"), home.status("count"));
    assert!(application["applicationTags"].as_str().unwrap().contains("nightly"));
    let (id, listed) = (application["id"].as_str().unwrap(), site.tool(Tool::Application, "-list"));
    assert!(
        [id, "count", "Ardea", "second", "RUNNING", "http://127.0.0."]
            .iter()
            .all(|it| listed.contains(it)),
        "{listed}"
    );
    site.tool(Tool::Application, &format!("-kill {id}"));
    until(|| !pids(&status).iter().chain([&status["master"]["pid"]]).any(is_alive));
    assert_eq!(home.status("count")["state"], "stopped");
    site.finish("out");
    let files = site.tool(Tool::Fs, "-ls -R /user");
    let open = files
        .lines()
        .filter(|it| it.contains(".ardea") && it.starts_with('d') && !it.starts_with("drwx------"));
    assert_eq!(
        (open.count(), files.contains("/package"), files.matches("/cache/").count()),
        (0, false, 2),
        "{files}"
    );
    home.ardea("kill count --purge").expect(0, &[]);
    assert!(!site.tool(Tool::Fs, "-ls -R /user").contains("count"));
}

fn python(Site { home, .. }: &Site) {
    let (built, script) = (crate::languages::built("python/bin"), example("python/wordcount.py"));
    let submit = |options: &str| {
        let mut command = home.command(&format!("submit {script} {options} -- hdfs:///in"));
        command.env("ARDEA_PYTHON", built.join("python")).output().unwrap()
    };
    // This interpreter has no packages, and neither has the packed environment.
    let bare = built.join("python").canonicalize().unwrap();
    home.write("env/bin/python", format!("#!/bin/sh\nexec {} \"$@\"\n", bare.display()));
    let mut pack = std::process::Command::new("tar");
    assert!(
        pack.args(["-czf", "env.tgz", "--mode=755", "-C", "env", "."])
            .current_dir(home.path(""))
            .status()
            .unwrap()
            .success()
    );
    let output = submit("--python-env env.tgz");
    assert!(output.status.success(), "{output:?}");
    until(|| home.status("wordcount")["state"] == "finished");
    let rows = home.ardea("logs wordcount out").rows();
    assert!(
        rows.len() == 1010 && rows.contains(&json!({"word": "größe", "count": LINES})),
        "{rows:?}"
    );
}

fn conform(site @ Site { home, .. }: &Site) {
    site.configure("dashboard: {roles: {default: {operators: [dr.who]}}}");
    crate::conformance::conform(home, crate::conformance::kill_process, |job| {
        let status = job.settle(|it| it["dashboard"].is_string());
        let proxy = format!(
            "http://{}/proxy/{}/",
            site.hadoop.web_address(),
            status["application"].as_str().unwrap()
        );
        let (code, page) = curl(&proxy, &[]);
        assert!(code == 200 && page.contains("<script nonce="), "{code} {page}");
        let topology = serde_json::from_str::<Value>(
            &curl(&format!("{proxy}api/v1/topologies/conform"), &[]).1,
        )
        .unwrap();
        assert_eq!(
            (&topology["state"], &topology["may_operate"]),
            (&json!("running"), &json!(false))
        );
        // Its own port trusts a name only from the proxy's address, and then only for a look.
        let own = status["dashboard"].as_str().unwrap().split('?').next().unwrap().to_owned()
            + "api/v1/topologies/conform";
        assert_eq!(curl(&own, &["-b", "proxy-user=dr.who", "--interface", "127.0.9.9"]).0, 401);
        assert_eq!(curl(&own, &["-b", "proxy-user=stranger", "--interface", "127.0.0.1"]).0, 403);
        assert_eq!(
            curl(
                &(own + "/kill"),
                &["-b", "proxy-user=dr.who", "--interface", "127.0.0.1", "-XPOST"]
            )
            .0,
            403
        );
    });
}

fn update(site @ Site { home, .. }: &Site) {
    home.ardea(&format!("{SUBMIT}-updated")).expect(0, &[]);
    let before = site.settle(|it| it["components"]["counts"]["in"].as_u64() > Some(0));
    let grow = "update count --parallelism counts=3 --parallelism words=3";
    home.ardea(grow).expect(0, &["container 1 is added"]);
    let (kept, after) = (crate::update::pids(&before), crate::update::pids(&site.settle(|_| true)));
    assert!(
        kept.iter().all(|(label, pid)| after[label] == *pid) && after.contains_key("counts[2]")
    );
    home.ardea("update count --parallelism counts=300")
        .expect(1, &["runs on as it was", "refused container"]);

    let mut crowd = home
        .command("update count --parallelism counts=90 --containers 30 --timeout 10s")
        .spawn()
        .unwrap();
    home.why("count", "no-container", &["waits for room"]);
    assert_eq!(crowd.wait().unwrap().code(), Some(1));
    home.ardea("update count --parallelism counts=2").expect(0, &[]);
    home.ardea("update count --to count.yaml --set RATE=300 --set OUT=out-updated")
        .expect(0, &["kept"]);
    site.kill_container();
    until(|| site.application("count")["runningContainers"] == 2);
    home.ardea("savepoint count on-hdfs").expect(0, &[]);
    home.ardea("kill count").expect(0, &[]);
    site.finish("out-updated");
    home.ardea(&format!("{SUBMIT}-forked --from-savepoint on-hdfs --deactivated")).expect(0, &[]);
    assert!(home.ardea("state count counts").stdout.contains("größe"));
    home.ardea("kill count --purge").expect(0, &[]);
    home.ardea("savepoints --delete on-hdfs").expect(0, &[]);
}

fn docs(Site { home, hadoop, .. }: &Site) {
    let page = include_str!("../../../../../docs/yarn.md");
    let block = |fence| page.split(fence).nth(1).unwrap().split_once("```").unwrap().0;
    home.write(
        "clusters.yaml",
        block("```text\n").replace("/etc/hadoop/conf", hadoop.conf_dir().to_str().unwrap()),
    );
    home.ardea("list --cluster production").expect(0, &[]);
    let said = block("```sh\n").lines().map(|it| {
        home.ardea(&it.replace("ardea ", "").replace("examples/", "@")).expect(0, &[]).stdout
    });
    assert!(String::from_iter(said).contains(&format!(r#"{{"word":"größe","count":{LINES}}}"#)));
}

fn mistakes(site @ Site { home, hadoop, .. }: &Site) {
    let submit = |more: &str| home.ardea(&format!("{SUBMIT}2 {more}"));
    submit("--queue secnod").expect(2, &["there is no queue `secnod`", "second"]);
    submit("--parallelism counts=20")
        .expect(2, &["container 0 needs", "at most 4096 MiB", "`--containers`"]);
    home.write("read.yaml", "components: {lines: {use: file.read, path: 'hdfs:/in/../in/**/*'}, out: {use: stdout, from: lines}}");
    home.write("clusters.yaml", "here: {queue: second}");
    home.ardea("submit read.yaml --dry-run --cluster here").expect(2, &["add `scheduler: yarn`"]);
    home.write("clusters.yaml", "local: {}");
    assert_eq!(home.ardea("run read.yaml").expect(0, &[]).rows().len() as u64, LINES);
    site.configure("");
    home.ardea("run count.yaml").expect(2, &["use `ardea submit`"]);

    // Nothing listens on a port that is bound and no more.
    let closed = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    closed.bind(&std::net::SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let address = closed.local_addr().unwrap().as_socket().unwrap();
    let include = format!("<include href='{}/core-site.xml'/>", hadoop.conf_dir().display());
    let property = format!("<property name='yarn.resourcemanager.address' value='{address}'/>");
    home.write(
        "wrong/core-site.xml",
        format!("<configuration>{include}{property}</configuration>"),
    );
    site.configure("hadoop_conf: wrong");
    submit("").expect(1, &[&format!("can't reach {address}"), "`yarn.resourcemanager.address`"]);

    let mut executable = fs::read(env!("CARGO_BIN_EXE_ardea")).unwrap();
    let at = executable.windows(9).position(|it| it == b"GLIBC_2.3").unwrap();
    executable[at + 6] = b'9';
    home.write("newer", executable);
    site.configure("executable: newer");
    submit("").expect(1, &["GLIBC_9.3", "C library is older", "portable"]);
}

fn arguments_and_failures(site @ Site { home, .. }: &Site) {
    let name = r#"it's "$HOME" `id` {{PWD}} <LOG_DIR> \.txt"#;
    home.write(name, "one two one\n");
    assert!(home.command("submit @wordcount --").arg(home.path(name)).status().unwrap().success());
    let rows = home.ardea("logs wordcount out -f").expect(0, &[]).stdout;
    assert!(rows.contains(r#"{"word":"one","count":2}"#), "{rows}");

    home.write("bad.txt", b"fine\n");
    home.write(
        "bad.yaml",
        "config: {yarn.container.retry.count: 2, yarn.container.retry.window.ms: 60000}\n\
        components: {lines: {use: file.read, path: bad.txt}, out: {use: stdout, from: lines}}",
    );
    home.ardea("submit bad.yaml --deactivated").expect(0, &[]);
    fs::remove_file(home.path("bad.txt")).unwrap();
    home.ardea("activate bad");
    until(|| site.application("bad")["finalStatus"] == "FAILED");
    let diagnostics = site.application("bad")["diagnostics"].to_string();
    assert!(
        diagnostics.contains("bad.txt") && diagnostics.contains("after 3 failures"),
        "{diagnostics}"
    );
}

/// The library's example. Its commands note which container ran them.
fn shell(Site { home, hadoop, .. }: &Site) {
    let run = |commands: &[String]| {
        let mut shell = std::process::Command::new(example("distributed-shell"));
        shell.arg("2").args(commands).envs(hadoop.variables()).output().unwrap()
    };
    let [notes, mark] = ["notes", "mark"].map(|it| home.path(it).display().to_string());
    let mut commands = vec![format!("echo \"$CONTAINER_ID\" >> '{notes}'"); 6];
    commands.push(format!("test -e {mark} || ! touch {mark}"));
    assert!(run(&commands).status.success());
    let notes = fs::read_to_string(notes).unwrap();
    assert!(
        notes.lines().count() == 6
            && std::collections::BTreeSet::from_iter(notes.lines()).len() <= 2,
        "{notes}"
    );
    assert!(
        String::from_utf8_lossy(&run(&["false".into()]).stderr).contains("`false` failed 3 times")
    );
}

/// One job fills the cluster, and another claims its queue's half.
fn preemption(site @ Site { home, .. }: &Site) {
    let job = |name: &str, instances, memory| {
        format!(
            "name: {name}\ncontainers: {instances}\ncomponents:
  lines: {{use: file.read, path: 'hdfs:///in', rate: 20, resources: {{memory: 64MiB}}}}
  out: {{use: stdout, from: lines, parallelism: {instances}, resources: {{memory: {memory}MiB}}}}"
        )
    };
    home.write("large.yaml", job("count", 6, 1700));
    // Each of these fits where any of those was. YARN would wait for ever at a gap that is too small.
    home.write("small.yaml", job("small", 2, 1600));
    home.ardea("submit large.yaml --fresh").expect(0, &[]);
    home.ardea("submit small.yaml --queue second").expect(0, &[]);
    home.ardea("kill small").expect(0, &[]);
    assert!(
        site.settle(|_| true)["notices"].to_string().contains("moves, since YARN wants its room")
    );
    home.ardea("kill count --purge").expect(0, &[]);
}

/// No node has the label at first, and the submit is cut off while it waits.
fn waiting(site @ Site { home, hadoop, .. }: &Site) {
    site.tool(Tool::RmAdmin, "-addToClusterNodeLabels fast");
    site.configure("node_label: fast");
    let mut submit = home.command(&format!("{SUBMIT}3")).stderr(Stdio::piped()).spawn().unwrap();
    let said = BufReader::new(submit.stderr.take().unwrap())
        .lines()
        .map(Result::unwrap)
        .find(|it| it.contains("waits"));
    submit.kill().and_then(|()| submit.wait()).unwrap();
    assert!(said.unwrap().contains("waits in the queue `"));
    assert!(home.status("count")["waiting"].to_string().contains("waits in the queue"));
    site.tool(Tool::RmAdmin, &format!("-replaceLabelsOnNode {}=fast", hadoop.node_host(1)));
    assert_eq!(site.settle(|_| true)["containers"][0]["host"], hadoop.node_host(1));
    home.ardea("kill count").expect(0, &[]);
}

fn storm(Site { home, .. }: &Site) {
    let (jar, notes) = (&*crate::storm::CASES, home.path("notes"));
    let settings = format!(
        r#"--set worker.heap.memory.mb=128 --set topology.environment={{"NOTES":"{}"}}"#,
        notes.display()
    );
    home.ardea(&format!("submit {jar} {settings} -- flood")).expect(0, &[]);
    until(|| home.notes("ack").len() == 50_000);
    home.ardea("kill flood").expect(0, &[]);
    fs::remove_file(notes).unwrap();
}
