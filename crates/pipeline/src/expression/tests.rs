use bumpalo::Bump;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Expression, Scope};

fn evaluate(text: &str) -> Result<String, String> {
    let (expression, arena) =
        (Expression::new(text, &[], false).map_err(|it| it.to_string())?, &Bump::new());
    let value = expression.evaluate(&mut Scope { record: None, locals: Default::default(), arena });
    value.map(|it| it.json().unwrap()).map_err(|it| it.to_string())
}

fn numbers() -> impl Strategy<Value = String> {
    (0..9u8).prop_map(|it| it.to_string()).prop_recursive(4, 24, 3, |inner| {
        let three = || (inner.clone(), inner.clone(), inner.clone());
        prop_oneof![
            (inner.clone(), "[-+*/%]", inner.clone())
                .prop_map(|(a, sign, b)| format!("({a} {sign} {b})")),
            (three(), "==|!=|<|<=|>|>=", "&&|\\|\\|").prop_map(|((a, b, c), test, logic)| format!(
                "({a} {test} {b} {logic} !({c} > 3) ? {a} : -({c}))"
            )),
            three().prop_map(|(a, b, c)| format!(
                "size([{a}, {b}].map(x, x + {c}).filter(y, y % 2 == 0))"
            )),
            (three(), "all|exists|exists_one")
                .prop_map(|((a, b, c), name)| format!("([{a}, {b}].{name}(x, x < {c}) ? 1 : 0)")),
            three().prop_map(|(a, b, c)| format!(
                "({a} in [{b}, {c}] ? size(string({a}) + 'x') : {{'k': {b}}}.k)"
            )),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn results_are_those_of_cels_own_interpreter(text in numbers()) {
        let expected = cel::Program::compile(&text).unwrap().execute(&cel::Context::default());
        if let Ok(cel::Value::Int(number)) = expected {
            prop_assert_eq!(evaluate(&text), Ok(number.to_string()));
        }
    }

    #[test]
    fn decimals_are_exact(a in -1_000_000..1_000_000i64, b in -1_000_000..1_000_000i64) {
        let cents = |it: i64| format!("decimal('{}{}.{:02}')", if it < 0 { "-" } else { "" }, it.abs() / 100, it.abs() % 100);
        prop_assert_eq!(evaluate(&format!("int(({} * {} + 0.1) * 10000)", cents(a), cents(b))), Ok((a * b + 1000).to_string()));
    }
}

#[test]
fn the_examples_in_the_docs_give_what_they_say() {
    let docs = include_str!("../../../../docs/expressions.md");
    let examples = docs.lines().filter_map(|it| it.rsplit_once("  →  "));
    assert!(examples.clone().count() > 30);
    for (text, expected) in examples {
        assert_eq!(evaluate(text).as_deref(), Ok(expected), "{text}");
    }
}

#[test]
fn mistakes_say_what_is_wrong() {
    let deep = format!("{}1{}", "[".repeat(5000), "]".repeat(5000));
    for (text, words) in [
        ("a = 1", "`==`"),
        ("lowr('A')", "did you mean `lower`"),
        ("replace('a', 'b')", "replace(text, old, new)"),
        ("'a'.matches('(')", "unclosed group"),
        ("'1' + 1", "the text \"1\" + 1 mixes types"),
        ("1 / 0", "no result in range"),
        ("18446744073709551615u + 1", "no result in range"),
        ("int('x')", "can't take the text"),
        (&deep, "isn't an expression"),
        (&["1"; 2000].join("+"), "nested over"),
    ] {
        let said = evaluate(text).unwrap_err();
        assert!(said.contains(words), "{said}");
    }
}
