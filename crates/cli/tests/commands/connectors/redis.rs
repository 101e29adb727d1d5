use ardea_services::{PASSWORD, Redis};

use super::*;

#[test]
fn the_sink_is_exact_on_redis() {
    let (home, mut server) = (Home::new(), Redis::start().unwrap());
    let sink = format!("use: redis.write, url: '{}', key: all, type: list", server.url);
    let count = trial_of_sink(&home, &mut server, &sink);
    let list = server.ask("LRANGE all 0 -1").unwrap();
    assert!(
        list.lines()
            .map(|it| serde_json::from_str::<Value>(it).unwrap()["n"].as_u64().unwrap())
            .eq(0..count)
    );
}

#[test]
fn a_refused_record_is_one_dead_letter_through_crashes_on_redis() {
    let (home, server) = (Home::new(), Redis::start().unwrap());
    server.ask("SET k3 taken").unwrap();
    home.job(&format!(
        "in: {{use: generate, count: 4000, rate: 2000, fields: {{key: n % 10}}}}
        out: {{use: redis.write, from: in, url: '{}', key: 'k{{key}}', type: list}}",
        server.url
    ));
    home.ardea("run job.yaml --crash-test").expect(0, &["restart"]);
    assert_eq!((home.dead_letters().len(), &*server.ask("LLEN k2").unwrap()), (400, "400\n"));
    home.refuses(
        "in: {use: generate}\nout: {use: redis.write, from: in, key: n, url: 'redis://:guess@far.invalid'}",
        &["in the clear"],
    );
}

#[test]
fn each_type_is_written_on_redis() {
    let (home, server) = (Home::new(), Redis::start().unwrap());
    server.ask("SET user:3 taken").unwrap();
    home.write(
        "in.jsonl",
        r#"{"id": 1, "name": "a\r\nFLUSHALL", "old": 1}
        {"id": 2, "name": "b"}
        {"id": 1, "total": 1.50, "old": null}
        {"id": 2, "_op": "delete"}
        {"id": 3, "name": "c"}
        {"name": "nobody"}"#,
    );
    let url =
        format!("{}/0?sslrootcert={}", server.secure_url, server.server.authority().display());
    let sink = |name: &str, rest: &str| {
        format!("{name}: {{use: redis.write, from: in, url: '{url}', {rest}}}\n")
    };
    let source = "in: {use: file.read, path: in.jsonl}\n".to_owned();
    home.job(
        &(source.clone()
            + &sink("hash", "key: 'user:{id}'")
            + &sink("string", "key: id, type: string")
            + &sink("stream", "key: log, type: stream")),
    );
    home.ardea("run job.yaml").expect(0, &["3 records were set aside"]);
    assert_eq!(server.ask("HGETALL user:1").unwrap(), "id\n1\nname\na\r\nFLUSHALL\ntotal\n1.50\n");
    assert_eq!(server.ask("GET 1").unwrap(), "{\"id\":1,\"total\":1.50,\"old\":null}\n");
    assert_eq!(
        [server.ask("EXISTS user:2 2").unwrap(), server.ask("XLEN log").unwrap()],
        ["0\n", "6\n"]
    );
    home.refuses(
        &(source.clone() + &sink("out", "key: id").replace(PASSWORD, "guess")),
        &["WRONGPASS"],
    );
    home.refuses(&(source + &sink("out", "key: 'user:{ide}'")), &["did you mean `id`"]);
}
