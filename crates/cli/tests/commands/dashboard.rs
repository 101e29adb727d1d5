//! The API, who may use it, and the metrics. `crates/dashboard/tests` has the page, in a browser.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Command, Stdio};

use ardea_services::Kerberos;
use ardea_services::Ports;
use serde_json::{Value, json};

use crate::harness::*;

const JOB: &str = "name: job
components:
  in: {use: generate, rate: 500, fields: {n: n}}
  kept: {use: map, from: in, set: {share: 10 / (n % 5)}}
  sums: {use: aggregate, from: kept, by: share, values: {count: count()}}";

fn answer(curl: &mut Command) -> (u16, String) {
    let output = curl.args(["-s", "--noproxy", "*", "-w", "%{http_code}"]).output().unwrap();
    let mut body = String::from_utf8(output.stdout).unwrap();
    (body.split_off(body.len() - 3).parse().unwrap(), body)
}

/// The status and the body.
pub fn curl(url: &str, options: &[&str]) -> (u16, String) {
    answer(Command::new("curl").args(options).arg(url))
}

/// A server's address and a token.
pub struct Link(String, String);

impl Link {
    fn of(url: &str) -> Self {
        let (address, token) = url.trim().split_once("/?token=").unwrap();
        Self(address.to_owned(), token.to_owned())
    }

    fn of_master(home: &Home, words: &str) -> Self {
        Self::of(home.status(words)["dashboard"].as_str().unwrap())
    }

    /// The tracker ends with the home.
    pub fn of_tracker(home: &Home) -> Self {
        let tracker =
            home.command("ui --port 0").stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
        Self::of(&BufReader::new(tracker.unwrap().stdout.unwrap()).lines().next().unwrap().unwrap())
    }

    fn with(&self, home: &Home, options: &str) -> Self {
        Self(
            self.0.clone(),
            home.ardea(&format!("token {options}")).expect(0, &[]).stdout.trim().to_owned(),
        )
    }

    fn call(&self, path: &str, options: &[&str]) -> (u16, String) {
        curl(
            &format!("{}{path}", self.0),
            &[&["-H", &format!("Authorization: Bearer {}", self.1)], options].concat(),
        )
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        let (code, body) = self.call(&format!("/api/v1/{path}"), &[]);
        assert_eq!(code, 200, "{body}");
        serde_json::from_str(&body).unwrap()
    }

    /// Each route's method and path, with the page.
    fn routes(&self) -> Vec<(&'static str, String)> {
        let paths = self.get("openapi.json")["paths"].take();
        let route = |(path, it): (&String, &Value)| {
            (
                if it["post"].is_null() { "-XGET" } else { "-XPOST" },
                path.replace("{name}", "job") + "?component=kept",
            )
        };
        paths.as_object().unwrap().iter().map(route).chain([("-XGET", "/".to_owned())]).collect()
    }
}

fn submit(clusters: &str) -> Home {
    let home = Home::new();
    home.write("clusters.yaml", format!("local: {{{clusters}}}"));
    home.write("job.yaml", JOB);
    home.ardea("submit job.yaml").expect(0, &[]);
    home
}

#[test]
fn every_route_wants_credentials_and_every_change_an_operator() {
    let home = submit("");
    let (master, tracker) = (Link::of_master(&home, "job"), Link::of_tracker(&home));
    for (viewer, name) in [(master.with(&home, "job"), "job"), (tracker.with(&home, ""), "")] {
        let [operator, expired, other_role] =
            ["--operator", "--operator --for 0s", "--operator --role sales"]
                .map(|it| viewer.with(&home, &format!("{name} {it}")));
        let stranger =
            viewer.with(&home, if name.is_empty() { "job --operator" } else { "--operator" });
        let routes = viewer.routes();
        assert!(routes.len() > 15);
        for (method, path) in routes {
            assert_eq!(curl(&format!("{}{path}", viewer.0), &[method]).0, 401, "{path}");
            assert_eq!(
                [&expired, &stranger].map(|it| it.call(&path, &[method]).0),
                [401, 401],
                "{path}"
            );
            assert_eq!(
                viewer.call(&path, &[method]).0,
                if method == "-XGET" { 200 } else { 403 },
                "{path}"
            );
            assert_eq!(
                operator.call(&path, &[method, "-H", "Host: ardea.example"]).0,
                421,
                "{path}"
            );
            if path.contains("topologies") {
                assert_eq!(other_role.call(&path, &[method]).0, 403, "{path}");
                assert_eq!(
                    operator.call(&path, &[method, "-H", "Origin: http://localhost:1"]).0,
                    403,
                    "{path}"
                );
            }
        }
        assert_eq!(home.status("job")["state"], "running");
        for (change, body, code, said) in [
            ("deactivate", "", 200, "paused"),
            ("rescale", r#"{"parallelism": {"sums": 2}}"#, 200, "paused"),
            ("rescale", r#"{"parallelism": {"sum": 2}}"#, 400, "did you mean `sums`"),
            ("rescale", r#"{"parallelism": {"sums": 0}}"#, 400, "COMPONENT"),
            ("activate", "", 200, "running"),
        ] {
            let (found, text) =
                operator.call(&format!("/api/v1/topologies/job/{change}"), &["-d", body]);
            assert!(found == code && text.contains(said), "{change}: {found} {text}");
        }
    }
    assert_eq!(
        master.with(&home, "job --operator").call("/api/v1/topologies/job/kill", &["-XPOST"]).0,
        200
    );
    until(|| tracker.get("topologies/job")["state"] == "stopped");
    assert_eq!(tracker.get("topologies/job")["components"][2]["parallelism"], 2);
    home.ardea("token job").expect(2, &["it has ended", "`ardea ui`"]);
    assert_eq!(tracker.get("topologies?role=sales"), json!([]));
}

#[test]
fn a_secret_is_in_no_answer_no_log_and_no_process_list() {
    let ports = Ports::claim().unwrap();
    let (mut home, closed) = (Home::new(), SocketAddr::from(([127, 0, 0, 1], ports.get(0))));
    home.wrapper = "env SECRET=planted-1".to_owned();
    home.write("secret", "planted-2");
    let more = format!(
        "\n  a: {{use: postgres.write, from: kept, table: t, url: 'postgres://ada:${{env.SECRET}}@{closed}/db'}}\
         \n  b: {{use: redis.write, from: kept, key: n, url: 'redis://:planted-3@{closed}'}}\
         \n  c: {{use: filter, from: kept, where: \"string(n) != '${{file.secret}}'\"}}\
         \n  d: {{use: kafka.write, from: kept, topic: t, brokers: '{closed}', properties: {{client.id: planted-4}}}}"
    );
    home.write("job.yaml", JOB.to_owned() + &more);
    let mut seen = vec![home.ardea("submit job.yaml").expect(0, &[]).stderr];
    let link = Link::of_master(&home, "job");
    until(|| link.get("topologies/job")["verdict"]["findings"][0]["cause"] == "down");
    seen.extend(
        link.routes().iter().filter(|it| it.0 == "-XGET").map(|it| link.call(&it.1, &[]).1),
    );
    seen.extend(["logs", "status", "why"].map(|it| home.ardea(&format!("{it} job")).stdout));
    seen.extend(
        home.processes()
            .iter()
            .filter_map(|it| std::fs::read_to_string(format!("/proc/{it}/cmdline")).ok()),
    );
    seen.iter().for_each(|it| assert!(!it.contains("planted"), "{it}"));
    assert!(
        seen.concat().contains("${file.secret}")
            && seen.concat().contains(&format!("redis://(hidden)@{closed}"))
    );
}

#[test]
fn readings_samples_and_the_file_follow_the_job() {
    let home = submit("metrics: {file: metrics.jsonl, every: 1}");
    let link = Link::of_master(&home, "job");
    let rows = home.ardea("tail job kept -n 15").expect(0, &[]).rows();
    assert!(
        rows.len() == 15
            && rows.iter().all(|it| it["n"].as_u64().unwrap() % 5 != 0 && it["share"].is_number())
    );
    home.ardea("tail job kep").expect(2, &["did you mean `kept`"]);
    until(|| {
        let history = link.get("topologies/job/history?component=kept");
        let is_near = |it: &Value, name: &str, rate: f64| {
            it[name].as_f64().is_some_and(|it| (it / rate - 1.0).abs() < 0.2)
        };
        let is_right = |it: &Value| {
            is_near(it, "in", 500.0) && is_near(it, "out", 400.0) && is_near(it, "set_aside", 100.0)
        };
        let is_whole = |it: &Value| {
            ["execute_p99", "latency_p99", "memory"]
                .iter()
                .all(|name| it[name].as_f64() > Some(0.0))
        };
        history.as_array().unwrap().iter().any(|it| is_right(it) && is_whole(it))
    });
    assert!(link.get("topologies/job")["checkpoints"]["latest"][0]["bytes"].as_u64() > Some(0));
    assert!(
        link.get("topologies/job/dead-letters")[0]["reason"].as_str().unwrap().contains("10 / 0")
    );
    let (code, said) = link.call("/api/v1/topologies/job/dead-letters?component=kep", &[]);
    assert!(code == 400 && said.contains("did you mean `kept`"), "{code} {said}");
    home.ardea("deactivate job").expect(0, &[]);
    until(|| {
        let (lines, bad) = (
            std::fs::read_to_string(home.path("metrics.jsonl")).unwrap(),
            home.status("job")["components"]["kept"]["bad"].as_f64(),
        );
        let labels = json!({"cluster": "local", "role": "default", "environment": "default", "topology": "job", "component": "kept"});
        let mut rows = lines.lines().rev().filter_map(|it| serde_json::from_str::<Value>(it).ok());
        rows.find(|it| it["name"] == "ardea_bad_total" && it["labels"] == labels)
            .is_some_and(|it| it["value"].as_f64() == bad)
    });
}

#[test]
fn kerberos_names_viewers_and_operators_with_monitors() {
    let kerberos = Kerberos::start().unwrap();
    let (mut home, user) = (Home::new(), Kerberos::USER);
    home.wrapper = format!(
        "env KRB5_CONFIG={} KRB5RCACHEDIR={}",
        kerberos.configuration().display(),
        home.path("").display()
    );
    let roles = format!("{{sales: {{operators: [{user}]}}, audit: {{viewers: [{user}]}}}}");
    home.write(
        "clusters.yaml",
        format!(
            "local: {{dashboard: {{keytab: {}, roles: {roles}}}}}",
            kerberos.service_keytab().display()
        ),
    );
    home.write("job.yaml", JOB);
    for role in ["sales", "audit", "other"] {
        home.ardea(&format!("submit job.yaml --cluster local/{role}")).expect(0, &[]);
    }
    let ask = |link: &Link, path: &str, method: &str| {
        let (mut curl, url) =
            (Command::new("curl"), link.0.replace("127.0.0.1", "localhost") + "/api/v1/" + path);
        answer(
            curl.args(["--negotiate", "-u:", method, &url])
                .env("KRB5_CONFIG", kerberos.configuration())
                .env("KRB5CCNAME", kerberos.cache()),
        )
    };
    let tracker = Link::of_tracker(&home);
    assert!(ask(&tracker, "session", "-XGET").1.contains(user));
    assert_eq!(ask(&tracker, "topologies", "-XGET").1.matches("\"name\"").count(), 2);
    assert_eq!(
        curl(&(tracker.0.clone() + "/metrics"), &["-H", "Authorization: Negotiate bm9uZQ=="]).0,
        401
    );
    for (role, codes) in [("sales", [200, 200]), ("audit", [200, 403]), ("other", [403, 403])] {
        for link in [&tracker, &Link::of_master(&home, &format!("job --cluster local/{role}"))] {
            let calls = [("", "-XGET"), ("/deactivate", "-XPOST")];
            assert_eq!(
                calls.map(|(path, method)| ask(
                    link,
                    &format!("topologies/job{path}?cluster=local/{role}"),
                    method
                )
                .0),
                codes,
                "{role}"
            );
        }
    }
}

#[test]
fn prometheus_scrapes_and_carbon_receives_with_monitors() {
    let ports = Ports::claim().unwrap();
    let [web, carbon] = [0, 1].map(|it| SocketAddr::from(([127, 0, 0, 1], ports.get(it))));
    let home = submit(&format!("metrics: {{graphite: '{carbon}', every: 1}}"));
    let (link, folder) =
        (Link::of_tracker(&home).with(&home, ""), home.path("").display().to_string());
    let target = json!({"targets": [link.0.trim_start_matches("http://")]});
    let job = json!({"job_name": "ardea", "scrape_interval": "1s", "authorization": {"credentials": link.1}, "static_configs": [target]});
    home.write("prometheus.yml", json!({"scrape_configs": [job]}).to_string());
    home.write("storage-schemas.conf", "[all]\npattern = .*\nretentions = 1s:10m\n");
    home.write(
        "carbon.conf",
        format!(
            "[cache]\nSTORAGE_DIR = {folder}\nLOCAL_DATA_DIR = {folder}/whisper\nCONF_DIR = {folder}\nLOG_DIR = {folder}\nPID_DIR = {folder}\n\
             USER =\nENABLE_TAGS = False\nMAX_CREATES_PER_MINUTE = inf\nLINE_RECEIVER_INTERFACE = 127.0.0.1\nLINE_RECEIVER_PORT = {}\n\
             PICKLE_RECEIVER_PORT = 0\nCACHE_QUERY_INTERFACE = 127.0.0.1\nCACHE_QUERY_PORT = 0\n",
            carbon.port()
        ),
    );
    // They have the home's mark, and so end with it.
    for words in [
        format!(
            "prometheus --config.file prometheus.yml --storage.tsdb.path data --web.listen-address {web}"
        ),
        "carbon-cache --config=carbon.conf --nodaemon start".to_owned(),
    ] {
        let (mut command, words) = (Command::new("env"), words.split(' '));
        command.args(words).current_dir(&folder).env("ARDEA_HOME", folder.trim_end_matches('/'));
        drop(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    }
    let query = |text: &str| {
        let answer = curl(
            &format!("http://{web}/api/v1/query"),
            &["--data-urlencode", &format!("query={text}")],
        )
        .1;
        serde_json::from_str::<Value>(&answer).ok()?["data"]["result"][0]["value"][1]
            .as_str()?
            .parse::<f64>()
            .ok()
    };
    until(|| {
        query("histogram_quantile(0.5, ardea_latency_seconds_bucket{component='sums'})")
            .is_some_and(|it| it > 0.0)
    });
    home.ardea("deactivate job").expect(0, &[]);
    let emitted = || home.status("job")["components"]["kept"]["out"].as_f64();
    until(|| {
        query(
            "ardea_emitted_total{role='default',environment='default',topology='job',component='kept'}",
        ) == emitted()
    });
    until(|| {
        let path = home.path("whisper/ardea/local/default/default/job/kept/emitted_total.wsp");
        let points =
            String::from_utf8(Command::new("whisper-fetch").arg(path).output().unwrap().stdout)
                .unwrap();
        points.lines().rev().find_map(|it| it.split('\t').nth(1)?.parse().ok()) == emitted()
    });
}
