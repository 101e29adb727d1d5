use ardea::Source;
use ardea::encoding::{Decoder, Encoder, Item};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::block::{Reader, after, lines};
use crate::{File, words};

fn damage() -> impl Strategy<Value = Vec<(prop::sample::Index, String)>> {
    vec((any::<prop::sample::Index>(), r#"[-0.e,:"\\{}\t x]?"#), 0..2)
}

fn object(fields: &[(String, String)], damage: Vec<(prop::sample::Index, String)>) -> String {
    let fields = Vec::from_iter(fields.iter().map(|it| format!("{}:{}", it.0, it.1)));
    let mut json = format!("{{{}}}", fields.join(","));
    for (at, text) in damage {
        let at = json.floor_char_boundary(at.index(json.len()));
        json.remove(at);
        json.insert_str(at, &text);
    }
    json
}

#[derive(Debug, Default, PartialEq, serde::Deserialize)]
#[serde(default)]
struct Sample {
    u: u64,
    i: i32,
    t: String,
    f: f64,
    o: Option<Box<Sample>>,
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn words_are_those_of_split_whitespace(
        pieces in vec(prop_oneof![
            4 => "[a-z]{1,12}", 4 => "[ \t-\r]", 1 => "\\s{1,3}", 1 => ".{1,5}", 1 => " {60,70}",
            1 => "x{60,70}", 1 => "[\u{0}-\u{21}\u{80}-\u{a1}\u{2000}-\u{2060}\u{3000}-\u{3002}]",
        ], 0..40),
    ) {
        let text = pieces.concat();
        for (start, _) in text.char_indices().take(70) {
            let text = &text[start..];
            prop_assert_eq!(Vec::from_iter(words(text)), Vec::from_iter(text.split_whitespace()));
        }
    }

    #[test]
    fn an_object_is_cut_up_as_serde_reads_it(
        fields in vec((r#""([a-zé ]|\\n|\\u0041){0,12}""#, r#" ?(-?(0|[1-9][0-9]{0,3})(\.[0-9]{1,2})?(e-?[0-9])?|"([a-zé]|\\"){0,20}"|null|true|\[1, \{"a": \[\]\}\]) ?"#), 0..5),
        damage in damage(),
    ) {
        let json = object(&fields, damage);
        let mut found = serde_json::Map::new();
        let scanned = crate::json::each_field(&json, |name, value| serde_json::from_str(value).map(|it| _ = found.insert(name.to_owned(), it)));
        prop_assert_eq!(scanned.ok().map(|()| found), serde_json::from_str(&json).ok(), "{}", json);
        let (nested, mut bytes) = (format!("[{}]", vec![json; fields.len() * 5].join(",")), Vec::new());
        let packed = crate::json::pack(&nested, &mut bytes).and_then(|()| serde_json::to_string(&ardea::hosting::Values(&bytes)));
        let read = |json: &str| serde_json::from_str::<serde_json::Value>(json).ok();
        prop_assert_eq!(packed.ok().and_then(|it| read(&it)), read(&nested), "{}", nested);
    }

    #[test]
    fn a_struct_is_what_serde_reads(
        samples in vec((vec(prop_oneof![
            (r#" ?"[uifx]" ?"#, r" ?(-?[0-9]{1,4}|[1-9][0-9]{17,20}|[1-9](\.5|e2)) ?"),
            (r#""(t|x|\\u0074)""#, r#" ?"([a-zé]|\\"){0,20}""#),
            (r#""[ox]""#, r#"null|\{"u": 1, "x": \[\]\}"#),
        ], 0..5), damage()), 20),
    ) {
        for (fields, damage) in samples {
            let json = object(&fields, damage);
            let [found, expected] = [crate::structs::read::<Sample>(&json), serde_json::from_str(&json)];
            prop_assert_eq!(found.map_err(|it| it.to_string()), expected.map_err(|it| it.to_string()), "{}", json);
        }
    }

    #[test]
    fn decimals_are_summed_exactly(cents in vec(-1_000_000_000_000i64..1_000_000_000_000, 1..20), cut in 0..20usize) {
        let digits = |it: i64| format!("{}{}.{:02}", if it < 0 { "-" } else { "" }, it.abs() / 100, it.abs() % 100);
        let mut totals = [(); 2].map(|()| crate::total::Total::default());
        cents.iter().enumerate().for_each(|(at, &it)| totals[usize::from(at < cut)].add(Item::Decimal(&digits(it))));
        let ([mut total, other], mut bytes) = (totals, Vec::new());
        total.merge(&other);
        Encoder::append(&mut bytes, |it| total.encode(false, it));
        let expected = digits(cents.iter().sum());
        prop_assert_eq!(Decoder::new(&bytes).item(), Ok(Item::Decimal(&expected)));
    }

    #[test]
    fn each_line_has_one_owner_wherever_a_file_is_cut(
        rows in vec((prop_oneof![9 => "[a-zé]{0,20}", 1 => "x{65530,65540}"], "\n|\r\n|\r"), 0..12),
        last in "[a-z]{0,3}", mark in "\u{feff}?", sections in 1..40u64,
    ) {
        let text: String = rows.iter().flat_map(|(row, ending)| [row.as_str(), ending]).chain([last.as_str()]).collect();
        let saved = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&saved, mark + &text).unwrap();
        let (mut file, mut found) = (File::lines(saved.path()), Vec::new());
        file.section = text.len() as u64 / sections + 1;
        for section in file.partitions().unwrap() {
            let (mut reader, mut position, mut is_last) = (Reader::default(), None, false);
            while !is_last {
                let block = reader.read(&section, position, (0, true)).unwrap();
                found.extend(lines(block.bytes).map(|it| str::from_utf8(&block.bytes[it]).unwrap().replace('\u{feff}', "")));
                (position, is_last) = (after(block.offset, block.bytes).or(position), block.ends.1);
            }
            prop_assert!(reader.read(&section, position, (0, true)).unwrap().bytes.is_empty(), "it stays at its end");
        }
        let expected = text.replace("\r\n", "\n").replace('\r', "\n");
        prop_assert_eq!(found, Vec::from_iter(expected.lines()));
    }
}

#[test]
fn a_pattern_matches_at_each_depth_and_passes_over_hidden_names() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["0.txt", "0.log", "a/1.txt", "a/b/2.txt", "a/.c/3.txt"] {
        std::fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
        std::fs::write(folder.path().join(name), "").unwrap();
    }
    for (pattern, expected) in [
        ("**/*.txt", "0.txt a/1.txt a/b/2.txt"),
        ("**", "0.log 0.txt a/1.txt a/b/2.txt"),
        ("*/*.txt", "a/1.txt"),
        ("a/.?/[0-9].txt", "a/.c/3.txt"),
        ("?/b", "a/b/2.txt"),
    ] {
        let files = crate::listing::list(folder.path(), pattern.as_ref()).unwrap();
        let names =
            files.keys().map(|it| it.strip_prefix(folder.path()).unwrap().to_str().unwrap());
        assert_eq!(Vec::from_iter(names).join(" "), expected);
    }
}
