use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::book::Book;
use crate::{ApplicationId, Config, ContainerId, Launch, Request, Size};

fn site(files: &[(&str, &str)]) -> anyhow::Result<Config> {
    let folder = tempfile::tempdir().unwrap();
    for (name, body) in files {
        let body = body.split(';').map(|it| match it.trim().split_once('=') {
            Some((name, value)) if !name.starts_with('<') => {
                let last = if name.ends_with('!') { "<final>true</final>" } else { "" };
                format!(
                    "<property><name>{}</name><value>{value}</value>{last}</property>",
                    name.trim_end_matches('!')
                )
            }
            _ => it.to_owned(),
        });
        let text = format!(
            "<configuration xmlns:xi='http://www.w3.org/2001/XInclude'>{}</configuration>",
            String::from_iter(body)
        );
        fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
        fs::write(folder.path().join(name), text).unwrap();
    }
    Config::read(folder.path())
}

#[test]
fn a_site_is_read_by_hadoops_rules() {
    let config = site(&[
        ("core-site.xml", "fs.default.name=hdfs://${nn}:8020; nn!=one; plain=first; <xi:include href='more/a.xml'/>"),
        ("more/a.xml", "<xi:include href='b.xml'/>; <xi:include href='none.xml'><xi:fallback>; fell=back; </xi:fallback></xi:include>"),
        ("more/b.xml", "<property name='short' value='a ]]> b'/>; which=nn"),
        ("yarn-site.xml", "nn=two; plain=second; yarn.resourcemanager.hostname=\n rm \n; nested=${${which}}; odd=${unknown}/${nn}; \
            own=${own}; set=${env.PATH:-no}; unset=${env.NO_SUCH:-a}${env.NO_SUCH-b}"),
    ])
    .unwrap();
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("core-site.xml"), config.to_xml()).unwrap();
    let again = Config::read(folder.path()).unwrap();
    for (name, value) in [
        ("fs.defaultFS", "hdfs://one:8020"),
        ("plain", "second"),
        ("fell", "back"),
        ("short", "a ]]> b"),
        ("nested", "one"),
        ("odd", "${unknown}/${nn}"),
        ("own", "${own}"),
        ("set", &std::env::var("PATH").unwrap()),
        ("unset", "ab"),
    ] {
        assert_eq!(
            (config.get(name).unwrap(), again.get(name).unwrap()),
            (value.into(), value.into())
        );
    }
    assert_eq!(config.resource_managers("scheduler.address", 8030).unwrap(), ["rm:8030"]);
}

#[test]
fn each_resource_manager_has_an_address_or_a_host() {
    let settings = "@.ha.enabled=TRUE; @.ha.rm-ids=a, b; @.hostname.a=one; @.address.b=two:9"
        .replace('@', "yarn.resourcemanager");
    let config = site(&[("yarn-site.xml", &settings)]).unwrap();
    assert_eq!(config.resource_managers("address", 8032).unwrap(), ["one:8032", "two:9"]);
    let error = config.resource_managers("scheduler.address", 8030).unwrap_err();
    assert_eq!(error.to_string(), "`yarn.resourcemanager.hostname.b` isn't set");
}

#[test]
fn a_broken_site_is_refused_with_its_cause() {
    for (file, body, cause) in [
        ("other.xml", "", "has no `core-site.xml`"),
        ("core-site.xml", "<property>", "core-site.xml`: expected 'property' tag"),
        ("core-site.xml", "<xi:include href='gone.xml'/>", "gone.xml`: No such file"),
        ("core-site.xml", "<xi:include href='core-site.xml'/>", "nested over 16 deep"),
        ("core-site.xml", "a=${b}; b=${a}", "look for a cycle"),
    ] {
        let error = format!("{:#}", site(&[(file, body)]).unwrap_err());
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn ids_have_hadoops_text() {
    for text in ["container_1700000000000_0001_01_000003", "container_e123_17_12345_100_1234567"] {
        let id: ContainerId = text.parse().unwrap();
        assert_eq!(ContainerId::from(&crate::proto::ContainerId::from(id)).to_string(), text);
        assert_eq!(id.application.to_string().parse::<ApplicationId>().unwrap(), id.application);
    }
    let id: ContainerId = "container_e02_5_0007_01_000003".parse().unwrap();
    assert_eq!(crate::proto::ContainerId::from(id).number, 2_199_023_255_555);
    assert_eq!(id.application.to_string(), "application_5_0007");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

    #[test]
    fn arguments_pass_through_both_shells(words in vec("[ -z\n|~é]{0,12}", 1..5)) {
        let folder = tempfile::tempdir().unwrap();
        let command = [vec!["printf".to_owned(), r"%s\0".to_owned()], words.clone()].concat();
        let script = Launch { command, ..Launch::default() }.script().replace("<LOG_DIR>", folder.path().to_str().unwrap());
        std::process::Command::new("bash").arg("-c").arg(format!("exec /bin/bash -c \"{script}\"")).status().unwrap();
        prop_assert_eq!(fs::read_to_string(folder.path().join("stdout")).unwrap(), words.join("\0") + "\0");
    }

    /// The scheduler's table, which it may forget, must end up with a row for each wish that stands.
    #[test]
    fn the_scheduler_is_left_with_exactly_what_is_wanted(steps in vec((0..6u8, any::<usize>()), 0..60)) {
        let (mut book, mut table, mut blacklist) = (Book::default(), BTreeMap::new(), BTreeSet::new());
        let (mut wanted, mut avoided) = (Vec::new(), BTreeSet::new());
        book.nodes = 3;
        for (step, choice) in steps.into_iter().chain([(5, 0)]) {
            match step {
                0 | 1 => {
                    let place = (step == 1).then(|| ("host".to_owned(), "/rack".to_owned()));
                    wanted.push((book.request(Request { size: Size::default(), place }), 1 + 2 * step as usize));
                }
                2 if !wanted.is_empty() => prop_assert!(book.close(wanted.remove(choice % wanted.len()).0)),
                3 => {
                    avoided = (0..choice % 4).map(|it| it.to_string()).collect();
                    book.avoided = avoided.clone();
                }
                4 => {
                    (table, blacklist) = Default::default();
                    book.repeat();
                }
                _ => {
                    let message = book.message(0);
                    table.extend(message.asks.into_iter().map(|it| ((it.request, it.place), it.count)));
                    blacklist.extend(message.blacklist.additions);
                    blacklist.retain(|it| !message.blacklist.removals.contains(it));
                }
            }
        }
        let rows = table.iter().filter(|it| *it.1 > 0).map(|it| it.0.0);
        prop_assert!(rows.eq(wanted.iter().flat_map(|(id, rows)| vec![id.0; *rows])));
        prop_assert_eq!(blacklist, if avoided.len() == 3 { BTreeSet::new() } else { avoided });
    }
}
