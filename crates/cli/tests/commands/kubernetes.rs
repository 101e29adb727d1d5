//! Topologies on a real Kubernetes. `cargo xtask test kubernetes` runs these in that cluster's namespaces.

use std::process::Command;
use std::{env, fs};

use ardea_services::S3;
use serde_json::{Value, json};

use crate::conformance::{Count, conform, restarts};
use crate::dashboard::curl;
use crate::harness::*;

const ENDLESS: &str =
    "components:\n  in: {use: generate, rate: 100, fields: {n: n}}\n  out: {use: stdout, from: in}";

fn kubectl(words: &str) -> String {
    String::from_utf8(
        Command::new("kubectl").args(words.split_whitespace()).output().unwrap().stdout,
    )
    .unwrap()
}

fn pods(home: &Home, name: &str, role: &str) -> Vec<Value> {
    let selector = format!(
        "app.kubernetes.io/instance={},app.kubernetes.io/component={role}",
        run_of(home, name)
    );
    let mut pods: Value =
        serde_json::from_str(&kubectl(&format!("get pods -o json -l {selector}"))).unwrap();
    let mut pods = Vec::from_iter(
        pods["items"]
            .as_array_mut()
            .unwrap()
            .drain(..)
            .filter(|it| it["metadata"]["deletionTimestamp"].is_null()),
    );
    pods.sort_by_key(name_of);
    pods
}

fn name_of(pod: &Value) -> String {
    pod["metadata"]["name"].as_str().unwrap().to_owned()
}

fn run_of(home: &Home, name: &str) -> String {
    home.status(name)["application"].as_str().unwrap().to_owned()
}

#[track_caller]
fn assert_leaves_nothing(prefix: &str) {
    until(|| {
        !kubectl(
            "get deployments,replicasets,pods,secrets,serviceaccounts,roles,rolebindings -o name",
        )
        .contains(prefix)
    });
}

/// One whose default cluster is Kubernetes.
fn home_on(s3: &S3, settings: &str) -> Home {
    let mut home = Home::new();
    home.wrapper =
        format!("env{}", String::from_iter(s3.variables().map(|it| format!(" {}={}", it.0, it.1))));
    configure(&home, settings);
    home.write("endless.yaml", ENDLESS);
    home
}

fn configure(home: &Home, settings: &str) {
    home.write("clusters.yaml", format!("local: {{scheduler: kubernetes, store: 's3://checkpoints/store', kubernetes: {{{settings}}}}}"));
}

/// What a command writes to stderr for a user with no rights.
fn said_to_nobody(home: &Home, words: &str) -> String {
    let mut nobody: Value = serde_json::from_str(&kubectl("config view --raw -o json")).unwrap();
    nobody["users"][0]["user"]["as"] = "nobody".into();
    home.write("nobody.json", nobody.to_string());
    let output = home.command(words).env("KUBECONFIG", home.path("nobody.json")).output().unwrap();
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn the_scheduler_conforms_on_kubernetes() {
    let s3 = S3::start().unwrap();
    let home = home_on(&s3, "pod_template: pod.yaml");
    home.write("pod.yaml", "spec: {tolerations: [{key: spot, operator: Exists}], containers: [{name: ardea, env: [{name: A, value: b}]}]}");
    let kill = |role: &str, _: &Value| {
        drop(kubectl(&format!(
            "delete pod --force --grace-period=0 {}",
            name_of(&pods(&home, "conform", role)[0])
        )))
    };
    conform(&home, kill, |job| {
        [
            has_sound_pods,
            survives_the_api_server,
            checkpoints_at_an_eviction,
            prefers_its_node,
            shows_itself,
            is_left_alone_from_another_namespace,
        ]
        .iter()
        .for_each(|it| it(job))
    });
    assert_leaves_nothing("ardea-conform");
}

fn has_sound_pods(Count(home): &Count) {
    let (spec, run) =
        (pods(home, "conform", "container")[0]["spec"].take(), run_of(home, "conform"));
    // It has three instances and a stream manager.
    assert_eq!(
        spec["containers"][0]["resources"]["limits"],
        json!({"cpu": "1750m", "memory": (832 << 20).to_string()})
    );
    assert_eq!(spec["tolerations"][0]["key"], "spot");
    assert!(
        spec["automountServiceAccountToken"] == false
            && !spec.to_string().contains(ardea_services::PASSWORD)
    );
    assert_eq!(kubectl(&format!("exec deployment/{run} -- id -u")), "10001\n");
    let drain = "drain node --dry-run=client --delete-emptydir-data --pod-selector";
    assert!(kubectl(&format!("{drain} app.kubernetes.io/instance={run}")).contains("drained"));
    assert!(kubectl(&format!("logs deployment/{run}")).contains("is process"));
    assert_eq!(
        kubectl(&format!("auth can-i get secrets --as system:serviceaccount:default:{run}")),
        "no\n"
    );
}

/// The tests share a cluster, and one of them kills its API server.
static API_SERVER: std::sync::RwLock<()> = std::sync::RwLock::new(());

fn survives_the_api_server(job: &Count) {
    let _alone = API_SERVER.write();
    let (before, server) =
        (job.settle(|_| true), || fs::read_to_string(env::var("APISERVER_PID").unwrap()).unwrap());
    let old = server();
    signal(old.trim().parse().unwrap(), Signal::KILL);
    until(|| server() != old && kubectl("get --raw /readyz") == "ok");
    assert_eq!(restarts(&job.settle(|_| true)), restarts(&before));
}

fn checkpoints_at_an_eviction(job @ Count(home): &Count) {
    let name = name_of(&pods(home, "conform", "container")[1]);
    home.write(
        "eviction.json",
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}})
            .to_string(),
    );
    kubectl(&format!(
        "create --raw /api/v1/namespaces/default/pods/{name}/eviction -f {}",
        home.path("eviction.json").display()
    ));
    let notices = job.settle(|it| restarts(it) == [1, 1])["notices"].to_string();
    assert!(
        notices.contains("container 1 moves, since its Pod is being evicted")
            && !notices.contains("failed"),
        "{notices}"
    );
}

fn prefers_its_node(job @ Count(home): &Count) {
    home.ardea("restart conform 0").expect(0, &[]);
    job.settle(|it| restarts(it) == [2, 1]);
    let affinity = pods(home, "conform", "container")[0]["spec"]["affinity"].to_string();
    assert!(affinity.contains(r#""In","values":["node"]"#), "{affinity}");
}

fn is_left_alone_from_another_namespace(job @ Count(home): &Count) {
    configure(home, "namespace: kube-system");
    assert_eq!(home.status("conform")["state"], "running");
    for words in ["kill conform", "submit conform.yaml --set RATE=1"] {
        home.ardea(words).expect(2, &["was submitted to the namespace `default`"]);
    }
    configure(home, "pod_template: pod.yaml");
    job.settle(|_| true);
}

fn shows_itself(job @ Count(home): &Count) {
    let status = job.settle(|it| it["dashboard"].is_string());
    let url = status["dashboard"].as_str().unwrap().replace("/?", "/api/v1/topologies?");
    assert!(curl(&url, &["--insecure"]).1.contains("\"state\":\"running\""));
    assert_eq!(curl(&url.replace("https:", "http:"), &[]).0, 403);
    let tracker = crate::dashboard::Link::of_tracker(home);
    until(|| tracker.get("topologies/conform")["components"][0]["now"].is_object());
    let denied = said_to_nobody(home, "status conform");
    assert!(denied.contains(r#""nobody" cannot get resource "secrets""#), "{denied}");
}

#[test]
fn what_goes_wrong_shows_its_cause_on_kubernetes() {
    let _up = API_SERVER.read();
    let s3 = S3::start().unwrap();
    let home = home_on(&s3, "");
    let fails = |words: &str, cause: &str| {
        home.ardea(&format!("submit --name wrong {words}")).expect(1, &[cause]);
        assert!(home.status("wrong")["error"].as_str().unwrap().contains(cause));
        home.ardea("kill wrong --purge").expect(0, &[]);
    };
    home.ardea("submit endless.yaml --cluster kubernetes")
        .expect(2, &["needs a `store` that outlasts its Pods"]);
    home.write("lost.yaml", ENDLESS.replace("stdout", "file.write, path: out"));
    home.ardea("submit lost.yaml").expect(2, &["lost.yaml:3:", "would be in a Pod"]);
    home.ardea("submit @wordcount.yaml --dry-run").expect(2, &["sample.txt", "isn't in a Pod"]);
    home.write("a`b.txt", "a\n");
    home.ardea(&format!(
        "submit @wordcount.yaml --dry-run --set INPUT={}",
        home.path("a`b.txt").display()
    ))
    .expect(2, &["a`b.txt` isn't in a Pod"]);
    home.write("manifests.yaml", home.ardea("submit endless.yaml --dry-run").expect(0, &[]).stdout);
    let made =
        kubectl(&format!("create --dry-run=client -f {}", home.path("manifests.yaml").display()));
    assert_eq!(made.lines().count(), 6, "{made}");
    let dry_run = |file: &str, status| {
        let ended = home.ardea(&format!("submit {file} --dry-run --json")).expect(status, &[]);
        serde_json::from_str::<Value>(&ended.stdout).unwrap()
    };
    assert_eq!(dry_run("endless.yaml", 0)["items"].as_array().unwrap().len(), 6);
    assert!(dry_run("lost.yaml", 2)["problems"][0].to_string().contains("would be in a Pod"));

    configure(&home, "image: localhost/absent:1");
    fails("endless.yaml", "the image `localhost/absent:1` can't be pulled");
    configure(&home, "pod_template: pod.yaml");
    home.write("pod.yaml", "spec: {nodeselector: {disk: ssd}}");
    fails("endless.yaml", "nodeselector");
    configure(&home, "start_timeout: soon");
    home.ardea("submit endless.yaml").expect(2, &["a time like `30s`"]);
    configure(&home, "start_timeout: 8s");
    home.write("large.yaml", ENDLESS.replace("rate:", "resources: {cpu: 500}, rate:"));
    fails("large.yaml", "Insufficient cpu");
    let denied = said_to_nobody(&home, "submit endless.yaml --name denied");
    assert!(denied.contains(r#""nobody" cannot create resource "deployments""#), "{denied}");

    configure(&home, "");
    // The instance reads one endless message.
    let hog = "{use: shell, command: [sh, -c, 'printf {; cat /dev/zero'], fields: [n], resources: {memory: 32MiB}}";
    // The command runs in the file's folder, which the Pod must have too.
    let file = tempfile::Builder::new().suffix(".yaml").tempfile_in("/tmp").unwrap();
    fs::write(
        &file,
        format!("guarantee: at-most-once\nconfig: {{retries: 0}}\ncomponents:\n  in: {hog}"),
    )
    .unwrap();
    home.ardea(&format!("submit {} --name hog", file.path().display()));
    until(|| home.status("hog")["state"] == "failed");
    assert!(
        home.status("hog")["error"].as_str().unwrap().contains("ran out of memory"),
        "{}",
        home.status("hog")
    );
    ["ardea-wrong", "ardea-hog"].into_iter().for_each(assert_leaves_nothing);
}

#[test]
fn an_executable_goes_through_a_shared_volume_on_kubernetes() {
    let _up = API_SERVER.read();
    let (mut home, store) = (Home::new(), env::var("SHARED_FOLDER").unwrap());
    home.write(
        "clusters.yaml",
        format!("local: {{scheduler: kubernetes, store: {store}, kubernetes: {{volume: shared}}}}"),
    );
    home.write("endless.yaml", ENDLESS);
    home.ardea("submit endless.yaml").expect(2, &["can't be root"]);
    // The user keeps root's right to read, since the build and the cluster are in root's folders.
    home.wrapper = "setpriv --reuid 1234 --regid 1234 --clear-groups --inh-caps +dac_read_search --ambient-caps +dac_read_search".to_owned();
    home.ardea("submit @scenarios --set fault=slow").expect(0, &[]);
    until(|| !home.ardea("logs scenario out").rows().is_empty());
    kubectl(&format!("delete deployment {}", run_of(&home, "scenario")));
    assert_leaves_nothing("ardea-scenario");
    assert_eq!(home.status("scenario")["state"], "stopped");
}
