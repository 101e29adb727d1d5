use std::sync::mpsc;
use std::thread;

use ardea_master::{Manifest, Outcome, Saved, State};
use ardea_volume::Volume;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::checkpoints::{Checkpoints, seal, unseal};
use crate::commit::claim;
use crate::connection::{self, Credentials, Tls, receive, send};
use crate::registry::Registration;
use crate::state::{Folder, StateManager, ZooKeeper};

/// What every state manager must do. Each call of `open` is another client of one empty store.
fn conform<S: StateManager>(open: impl Fn() -> S + Sync) {
    let (mut one, mut other) = (open(), open());
    let version = |state: &mut S| state.get("ann/dev/job").unwrap().map(|it| it.0);
    assert_eq!((one.get("ann/dev/job").unwrap(), one.list("ann/dev").unwrap()), (None, vec![]));
    assert!(!one.put("ann/dev/job", Some(1), b"no such version").unwrap());
    assert!(one.put("ann/dev/job", None, b"first").unwrap());
    assert!(!other.put("ann/dev/job", None, b"taken").unwrap());

    let first = version(&mut other);
    for value in [&b""[..], &[0, 255, b'\n'], &b"large".repeat(1 << 20)] {
        let current = version(&mut other);
        assert!(other.put("ann/dev/job", current, value).unwrap());
        assert!(!one.put("ann/dev/job", first, b"stale").unwrap());
        assert_eq!(one.get("ann/dev/job").unwrap().unwrap().1, value);
    }

    ["ann/dev/größe", "ann/prod/job", "bob/dev/job"]
        .iter()
        .for_each(|key| assert!(one.put(key, None, b"x").unwrap()));
    let mut names = other.list("ann/dev").unwrap();
    names.sort();
    assert_eq!(names, ["größe", "job"]);

    (0..2).for_each(|_| one.delete("ann/dev/job").unwrap());
    assert_eq!((version(&mut other), other.list("ann/dev").unwrap().len()), (None, 1));
    assert!(other.put("ann/dev/job", None, b"again").unwrap());
    assert!(!one.put("ann/dev/job", first, b"from before the delete").unwrap());

    // Racing writers each add their own marks to one value, and none may be lost.
    let race = |mark: u8| {
        let mut state = open();
        loop {
            let (version, value) = state.get("ann/dev/race").unwrap().unzip();
            let value = value.unwrap_or_default();
            if value.iter().filter(|&&it| it == mark).count() == 25 {
                break;
            }
            state.put("ann/dev/race", version, &[&value[..], &[mark]].concat()).unwrap();
        }
    };
    thread::scope(|scope| (0..4).for_each(|mark| drop(scope.spawn(move || race(mark)))));
    assert_eq!(one.get("ann/dev/race").unwrap().unwrap().1.len(), 100);
}

#[test]
fn the_store_conforms() {
    let folder = tempfile::tempdir().unwrap();
    conform(|| Folder(folder.path().into()));
    assert_eq!(
        std::fs::read_dir(folder.path().join("ann/dev")).unwrap().count(),
        3,
        "no draft is left"
    );
}

#[test]
fn a_bucket_conforms_on_s3() {
    let server = ardea_services::S3::start().unwrap();
    let settings = server.variables().into_iter().filter(|it| it.0.starts_with("AWS"));
    let settings = settings.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
    conform(|| {
        crate::state::Bucket::new((ardea_services::S3::BUCKET, "registry"), &settings).unwrap()
    });
}

#[test]
fn zookeeper_conforms() {
    let server = ardea_services::ZooKeeper::start().unwrap();
    let address = format!("{}/a/deep/root", server.address);
    conform(|| ZooKeeper::new(&address, b"right".into()).unwrap());
    let mut stranger = ZooKeeper::new(&address, b"wrong".into()).unwrap();
    assert!(stranger.get("ann/dev/job").unwrap_err().to_string().contains("another `store`"));
    assert!(
        stranger.delete("ann/dev/job").is_err() && stranger.put("ann/dev/new", None, b"").is_err()
    );
    assert!(stranger.put("eve/dev/job", None, b"").unwrap());
}

#[cfg(feature = "kafka")]
#[test]
fn a_topic_on_kafka_conforms() {
    let server = ardea_services::Kafka::start().unwrap();
    conform(|| crate::state::Kafka::new(&server.address, []).unwrap());
}

#[test]
fn only_a_peer_with_the_certificate_and_the_version_is_served() {
    let [ours, foreign] = [(); 2].map(|()| Credentials::generate().unwrap());
    let tls = Tls::new(&ours).unwrap();
    let ((listener, address), (served, heard)) =
        (connection::listen([127, 0, 0, 1].into()).unwrap(), mpsc::channel());
    let runtime = connection::runtime().unwrap();
    runtime.spawn(tls.clone().serve(listener, move |mut connection| {
        served.send(()).unwrap();
        async move { send(&mut connection, &"welcome").await }
    }));
    let call = |tls: Tls| {
        runtime
            .block_on(async { receive::<String>(&mut tls.connect(&address).await?).await })
            .map_err(|it| format!("{it:#}"))
    };

    assert!(call(Tls::new(&foreign).unwrap()).unwrap_err().contains("certificate"));
    let trusting = Credentials { authority: ours.authority, ..foreign };
    assert!(call(Tls::new(&trusting).unwrap()).unwrap_err().contains("alert"));
    assert!(call(Tls { version: "ardea 0.0.1 protocol 0", ..tls.clone() }).is_err());
    runtime.block_on(async {
        let mut plain = tokio::net::TcpStream::connect(&address).await.unwrap();
        plain.write_all(b"\"Container\"\n").await.unwrap();
        let _ = plain.read_to_end(&mut Vec::new()).await;
    });
    assert_eq!((call(tls), heard.try_iter().count()), (Ok("welcome".to_owned()), 1));
}

/// Checks that what has been opened has all that was stored.
#[track_caller]
fn assert_whole(opened: &Value, stored: &Value) {
    match stored {
        Value::Object(fields) => {
            fields.iter().for_each(|(name, it)| assert_whole(&opened[name], it))
        }
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(at, it)| assert_whole(&opened[at], it))
        }
        _ => assert_eq!(opened, stored),
    }
}

#[test]
fn a_stored_record_opens_and_a_newer_one_is_refused() {
    for stored in [
        include_str!("../samples/registration-1.json"),
        include_str!("../samples/registration-2.json"),
    ] {
        let (mut entry, mut stored) = (
            Registration::decode(stored.as_bytes()).unwrap(),
            serde_json::from_str::<Value>(stored).unwrap(),
        );
        for field in ["instances", "losses", "attempts", "culprits", "counts"] {
            if let Some(value) = stored["record"].as_object_mut().unwrap().remove(field) {
                stored["record"]["book"][field] = value;
            }
        }
        stored["format"] = 2.into();
        assert_whole(&serde_json::to_value(&entry).unwrap(), &stored);
        entry.end(Outcome::Stopped);
        assert_eq!((entry.status.state, entry.status.containers.len()), (State::Stopped, 2));
    }
    assert!(
        Registration::decode(br#"{"format": 3}"#).unwrap_err().to_string().contains("newer Ardea")
    );
}

/// Two masters, of which the first is held up at each step of a commit in turn.
fn fence(cluster: serde_json::Value) {
    let namespace = serde_json::from_value(
        serde_json::json!({"name": "test", "key": "a/b", "cluster": cluster}),
    )
    .unwrap();
    let [old, new] = [(); 2].map(|()| Checkpoints::open(&namespace, "job").unwrap());
    let claim = |store| claim(store, || Ok(true)).unwrap().unwrap().unwrap();
    let commit = |store: &Checkpoints, number, manifest: &Manifest| {
        store.commit(number, &seal(manifest).unwrap()).unwrap()
    };
    let with_file = |manifest: &Manifest, checkpoint| {
        let name = ardea_state::file_name(checkpoint, "sums", 0, 1, "state");
        assert!(old.create("files", &name, b"state").unwrap());
        let state = vec![ardea_state::StateFile { name, bytes: 5, range: [0, 0] }];
        let saved = Saved {
            checkpoint,
            instances: vec![ardea_state::Snapshot { state, ..Default::default() }],
            ..Saved::default()
        };
        Manifest { components: [("sums".to_owned(), saved)].into(), ..manifest.clone() }
    };
    assert!(commit(&old, 1, &Manifest::default()));
    let first = with_file(&claim(&old).1, 10);

    // A write whose answer was lost is settled by making it again, and an equal one of another's loses.
    let sealed = seal(&first).unwrap();
    assert!(old.create("manifests", &format!("{:020}", 3), &sealed).unwrap());
    assert!(old.commit(3, &sealed).unwrap() && !commit(&new, 3, &first));

    // Held up before its list, and then before its next write.
    let (number, claimed) = claim(&new);
    assert_eq!((number, &claimed.components), (4, &first.components));
    assert!(!old.commit(3, &sealed).unwrap() && !commit(&old, 4, &first));

    // Held up until its number has been tidied away, and then before its own tidying.
    let second = with_file(&claimed, 20);
    assert!(commit(&new, 5, &second));
    new.tidy(5, &second).unwrap();
    assert!(!commit(&old, 4, &first));
    old.tidy(3, &first).unwrap();
    let files = |it: &Manifest| Vec::from_iter(it.components["sums"].instances[0].files().cloned());
    assert_eq!(new.pin(files).unwrap().0, second);
    assert!(new.pin(|_| files(&first)).unwrap_err().to_string().contains("is missing"));
    assert!(
        crate::commit::claim(&old, || Ok(false)).unwrap().is_none() && new.latest().unwrap().0 == 5
    );

    // A reader gets a whole checkpoint, whenever its files are tidied away.
    thread::scope(|scope| {
        let job = scope.spawn(|| {
            for number in 6..30 {
                let next = with_file(&claimed, number * 10);
                assert!(commit(&new, number, &next));
                new.tidy(number, &next).unwrap();
            }
        });
        while !job.is_finished() {
            let (manifest, folder) = old.pin(files).unwrap();
            let copies = std::fs::read_dir(&folder).unwrap().map(|it| it.unwrap().path());
            let expected = folder.path().join(&files(&manifest)[0]);
            assert_eq!(std::fs::read(&expected).unwrap(), b"state");
            assert_eq!(Vec::from_iter(copies), [expected]);
        }
    });
}

#[test]
fn a_replaced_master_commits_and_deletes_nothing_in_a_folder() {
    fence(serde_json::json!({"checkpoints": tempfile::tempdir().unwrap().path()}));
}

#[test]
fn a_replaced_master_commits_and_deletes_nothing_on_s3() {
    let server = ardea_services::S3::start().unwrap();
    let settings = server.variables().into_iter().filter(|it| it.0.starts_with("AWS_"));
    let settings =
        serde_json::Map::from_iter(settings.map(|(key, value)| (key.to_lowercase(), value.into())));
    fence(
        serde_json::json!({"checkpoints": format!("s3://{}", ardea_services::S3::BUCKET), "s3": settings}),
    );
}

#[test]
fn hdfs_conforms_and_fences_on_yarn() {
    let hadoop = ardea_services::Hadoop::start(Default::default()).unwrap();
    let hdfs = ardea_hdfs::Hdfs::new(ardea_yarn::Config::read(&hadoop.conf_dir()).unwrap()).mount();
    conform(|| Folder("hdfs:///registry".into()));
    fence(serde_json::json!({"checkpoints": "hdfs:///checkpoints"}));

    // A batch is published again after its writer has died halfway, and again after that.
    let path = std::path::Path::new("hdfs:///part");
    hdfs.write_at(path, 0, b"one ").unwrap();
    let other = ardea_yarn::Config::read(&hadoop.conf_dir())
        .unwrap()
        .hdfs(&hdfs.locate(path).unwrap().0)
        .unwrap();
    let _dead = ardea_yarn::runtime().block_on(async {
        let mut writer = other.append("/part").await.unwrap();
        writer.write_bytes("tw".into()).await.unwrap();
        writer.hsync().await.map(|()| writer).unwrap()
    });
    (0..2).for_each(|_| hdfs.write_at(path, 4, b"two").unwrap());
    assert_eq!(
        hdfs.write_at(path, 8, b"gap").unwrap_err().kind(),
        std::io::ErrorKind::UnexpectedEof
    );
    assert_eq!(hdfs.read(path).unwrap(), b"one two");
}

#[test]
fn stored_manifests_plans_and_savepoints_open() {
    fn open<T: serde::Serialize + serde::de::DeserializeOwned>(stored: &[u8]) {
        assert_whole(
            &serde_json::to_value(unseal::<T>(stored).unwrap()).unwrap(),
            &unseal(stored).unwrap(),
        );
    }
    open::<Manifest>(include_bytes!("../samples/manifest-1.json"));
    open::<Manifest>(include_bytes!("../samples/manifest-2.json"));
    open::<ardea_master::Definition>(include_bytes!("../samples/plan-1.json"));
    open::<crate::Savepoint>(include_bytes!("../samples/savepoint-2.json"));
}
