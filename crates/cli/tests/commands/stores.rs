//! Checkpoint stores that are elsewhere, full or damaged.

use std::fs;

use ardea_services::S3;

use crate::clicks::Clicks;
use crate::harness::*;
use crate::resuming::{interrupt, states};

#[test]
fn a_job_survives_faults_and_an_outage_on_s3() {
    let server = S3::start().unwrap();
    for seed in 100..103 {
        let mut home = Home::new();
        home.wrapper = server
            .variables()
            .iter()
            .fold("env".to_owned(), |all, it| format!("{all} {}={}", it.0, it.1));
        home.write("clusters.yaml", format!("local: {{checkpoints: s3://{}/{seed}}}", S3::BUCKET));
        if seed > 100 {
            crate::chaos::run(&home, seed);
            continue;
        }
        let clicks = Clicks::write(&home, &mut fastrand::Rng::with_seed(seed), 2);
        home.ardea("submit clicks.yaml").expect(0, &[]);
        signal(server.server.id(), Signal::STOP);
        until(|| home.status("clicks")["components"]["clicks"]["in"] == 6000);
        signal(server.server.id(), Signal::CONT);
        until(|| home.status("clicks")["state"] == "finished");
        clicks.check(&home);
        assert!(!home.path("stores/local/checkpoints").exists());
        home.ardea("kill clicks --purge").expect(0, &[]);
    }
}

#[test]
fn a_full_disk_pauses_the_job_with_its_cause_in_namespaces() {
    let mut home = Home::new();
    let clicks = Clicks::write(&home, &mut fastrand::Rng::with_seed(1), 3);
    home.write("disk/.keep", "");
    home.write("clusters.yaml", "local: {checkpoints: disk}");
    home.write(
        "hold.sh",
        "mount -t tmpfs -o size=4m tmpfs disk && touch mounted && exec sleep 1000",
    );
    home.wrapper = "unshare --map-root-user --mount sh hold.sh".to_owned();
    let mut holder = home.command("").spawn().unwrap();
    until(|| home.path("mounted").exists());
    home.wrapper =
        format!("nsenter --target {} --user --mount --preserve-credentials --wd", holder.id());
    let filler = format!("/proc/{}/cwd/disk/filler", holder.id());
    home.ardea("submit clicks.yaml").expect(0, &[]);
    until(|| {
        fs::write(&filler, vec![0; 4 << 20]).unwrap_err();
        home.status("clicks")["blocked"].to_string().contains("No space left")
    });
    home.why("clicks", "blocked-commit", &["No space left"]);
    fs::remove_file(filler).unwrap();
    until(|| home.status("clicks")["state"] == "finished");
    clicks.check(&home);
    holder.kill().and_then(|()| holder.wait()).unwrap();
}

#[test]
fn a_damaged_checkpoint_stops_the_job_and_is_left_as_it_was() {
    let home = Home::new();
    interrupt(&home, "--set job=totals", "4\n5\n");
    let store = home.path("stores/local/checkpoints");
    let newest = |pattern: &str| {
        glob::glob(&format!("{}/**/{pattern}", store.display())).unwrap().last().unwrap().unwrap()
    };
    home.write("end", "");
    for pattern in ["manifests/0*", "plans/*", "*.state"] {
        for (damage, cause) in
            [("cut", "cut off"), ("flip", "corrupt"), ("newer", "newer Ardea"), ("gone", "missing")]
        {
            let path = newest(pattern);
            let (sound, mut bytes) = (fs::read(&path).unwrap(), fs::read(&path).unwrap());
            match damage {
                "cut" => bytes.truncate(sound.len() - 3),
                "flip" => bytes[sound.len() - 45] ^= 1,
                _ => bytes[if pattern == "*.state" { 6 } else { 10 }] += 1,
            }
            if damage == "gone" { fs::remove_file(&path) } else { fs::write(&path, &bytes) }
                .unwrap();
            let ended = home.ardea("run @stateful --set job=totals").expect(1, &[cause]);
            let is_named = ended.stderr.contains(path.file_name().unwrap().to_str().unwrap());
            assert!(is_named || ended.stderr.contains("the newest manifest"), "{}", ended.stderr);
            assert_eq!(fs::read(&path).ok(), (damage != "gone").then_some(bytes));
            fs::write(&path, sound).unwrap();
        }
    }
    home.ardea("run @stateful --set job=totals").expect(0, &["resumes"]);
    assert_eq!(states(&home), [serde_json::json!({"n": 2, "sum": 9})]);
}

#[test]
fn an_idle_job_writes_nothing_and_old_files_go() {
    let home = Home::new();
    home.write("in.txt", "");
    home.ardea("submit @stateful --set job=totals").expect(0, &[]);
    for lines in 1..=10 {
        home.write("in.txt", "1\n".repeat(lines));
        until(|| crate::clicks::written(&home, "out").len() == lines);
    }
    let files = || {
        glob::glob(&format!("{}/**/checkpoints/*/*/job/*/*", home.path("").display()))
            .unwrap()
            .flatten()
    };
    until(|| files().count() == 3);
    let before = Vec::from_iter(files());
    std::thread::sleep(std::time::Duration::from_millis(500));
    assert_eq!(Vec::from_iter(files()), before);
}
