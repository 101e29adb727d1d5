//! `ardea verify`.

use crate::harness::*;

#[test]
fn a_sound_job_is_verified_and_its_sinks_never_run() {
    let home = Home::new();
    home.write(
        "job.yaml",
        "components:
  in: {use: generate, count: 50000, fields: {key: n % 700, n: n}}
  sums: {use: aggregate, from: in, by: key, values: {sum: sum(n)}}
  out: {use: file.write, from: sums, path: out}
  copy: {use: stdout, from: in}",
    );
    let ended = home.ardea("verify job.yaml --seed 1").expect(0, &["--seed 1"]);
    assert_eq!(ended.stdout, "out: the same 700 rows\ncopy: the same 50000 rows\n");
    assert!(!ended.stderr.contains("rescales: 0") && !home.path("out").exists());
    assert_eq!(home.ardea("list --json").stdout.trim(), "[]");
    until(|| home.processes().is_empty());
}

#[test]
fn a_job_that_cannot_be_compared_is_refused() {
    let home = Home::new();
    home.write("job.yaml", "components: {in: {use: generate}, out: {use: stdout, from: in}}");
    home.ardea("verify job.yaml").expect(2, &["`in` never ends"]);
    home.ardea("verify @scenarios --set count=9").expect(2, &["it is at-least-once"]);
}

#[test]
fn a_count_that_is_kept_outside_the_engine_is_found_with_sdks() {
    let mut home = Home::new();
    home.wrapper =
        format!("env ARDEA_PYTHON={}", crate::languages::built("python/bin/python").display());
    home.write(
        "job.py",
        "import ardea
seen = []
def number(item):
    seen.append(item)
    return {'position': len(seen)}
topology = ardea.Topology()
topology.read_items(range(1000)).map(number).print(name='out')
topology.run()",
    );
    let ended = home.ardea("verify job.py --seed 1").expect(1, &["state outside the engine's"]);
    assert!(ended.stdout.contains(r#" under faults: {"position":"#), "{}", ended.stdout);
}
