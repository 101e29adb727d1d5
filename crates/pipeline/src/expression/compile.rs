//! From CEL's syntax tree to one in which every name has been looked up.

use anyhow::{Context, Result, anyhow, bail, ensure};
use ardea_plan::suggest;
use cel::IdedExpr;
use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, operators};
use cel::parser::PrattParser;
use regex::Regex;

use super::functions::FUNCTIONS;
use super::operators::{OPERATORS, Operator};
use super::{Expression, Node, Value};

/// The most characters that an expression may have, and how deep its parts may lie in each other.
const LIMITS: (usize, usize) = (100_000, 250);
/// Stands for the record, so that any name can be written as `record["unit price"]`.
const RECORD: &str = "record";

struct Compiler {
    locals: Vec<String>,
    fields: Vec<String>,
    depth: usize,
    /// Whether values come from a record, whose numbers are whole only by chance, and how many such there have been.
    loose: (bool, usize),
}

impl Expression {
    /// Reads an expression, in which these names stand for the scope's locals and any others for fields.
    pub fn new(text: &str, locals: &[String], has_record: bool) -> Result<Self> {
        ensure!(text.len() <= LIMITS.0, "the limit for an expression is {} characters", LIMITS.0);
        let is_date = text.len() == 10 && text.parse::<ardea_instance::Timestamp>().is_ok();
        ensure!(!is_date, "`{text}` would be arithmetic; for a date, write `\"'{text}'\"`");
        let tree =
            PrattParser::new().enable_ident_escape_syntax(true).parse(text).map_err(|errors| {
                let words = Vec::from_iter(text.split_whitespace().map(str::to_lowercase));
                let is_sql =
                    words.iter().any(|it| ["and", "or", "not", "is", "=", "<>"].contains(&&**it));
                let hint = if is_sql { "; write `==`, `!=`, `&&`, `||` and `!`" } else { "" };
                let first = errors
                    .errors
                    .first()
                    .map(|it| format!("{}, at character {}", it.msg, it.pos.1));
                anyhow!("`{text:.200}` isn't an expression: {}{hint}", first.unwrap_or_default())
            })?;
        let mut compiler = Compiler {
            locals: locals.to_vec(),
            fields: Vec::new(),
            depth: 0,
            loose: (has_record, 0),
        };
        Ok(Self {
            root: compiler.node(&tree)?,
            text: format!("{text:.200}"),
            fields: compiler.fields,
        })
    }
}

fn is_name(tree: &IdedExpr, name: &str) -> bool {
    matches!(&tree.expr, Expr::Ident(it) if it == name)
}

fn literal_text(tree: &IdedExpr) -> Option<&str> {
    if let Expr::Literal(LiteralValue::String(text)) = &tree.expr {
        Some(text.inner())
    } else {
        None
    }
}

fn arguments<'a>(tree: &'a IdedExpr, function: &str) -> Option<&'a [IdedExpr]> {
    if let Expr::Call(call) = &tree.expr {
        (call.func_name == function).then_some(&call.args)
    } else {
        None
    }
}

impl Compiler {
    fn name(&mut self, name: &str) -> Node {
        self.loose.1 += usize::from(self.loose.0);
        self.locals.iter().rposition(|it| it == name).map(Node::Local).unwrap_or_else(|| {
            self.fields.push(name.to_owned());
            Node::Field(name.to_owned())
        })
    }

    fn nodes<const N: usize>(&mut self, trees: &[IdedExpr]) -> Result<Box<[Node; N]>> {
        let nodes = trees.iter().map(|it| self.node(it)).collect::<Result<Vec<_>>>()?;
        nodes.try_into().ok().context("an operator has too few operands")
    }

    fn node(&mut self, tree: &IdedExpr) -> Result<Node> {
        self.depth += 1;
        ensure!(
            self.depth <= LIMITS.1,
            "it is nested over {} deep; for many choices, use `in` and a list",
            LIMITS.1
        );
        let node = match &tree.expr {
            Expr::Literal(LiteralValue::Null) => Node::Constant(Value::Null),
            Expr::Literal(LiteralValue::Boolean(it)) => Node::Constant(Value::Boolean(**it)),
            Expr::Literal(LiteralValue::Int(it)) => Node::Constant(Value::Integer((**it).into())),
            Expr::Literal(LiteralValue::UInt(it)) => Node::Constant(Value::Integer((**it).into())),
            Expr::Literal(LiteralValue::Double(it)) => Node::Constant(Value::exactly(**it)),
            Expr::Literal(LiteralValue::String(it)) => Node::Text(it.inner().to_owned()),
            Expr::Ident(name) => self.name(name),
            Expr::Select(it) if is_name(&it.operand, RECORD) && it.test => Node::Operation(
                Operator::Differs,
                Box::new([self.name(&it.field), Node::Constant(Value::Null)]),
            ),
            Expr::Select(it) if is_name(&it.operand, RECORD) => self.name(&it.field),
            Expr::Select(it) if it.test => {
                Node::Has(Box::new(self.node(&it.operand)?), it.field.clone())
            }
            Expr::Select(it) => {
                Node::Index(Box::new([self.node(&it.operand)?, Node::Text(it.field.clone())]))
            }
            Expr::Call(call) => self.call(call)?,
            Expr::List(list) => Node::Many(
                false,
                list.elements.iter().map(|it| self.node(it)).collect::<Result<_>>()?,
            ),
            Expr::Map(map) => {
                let entries = map.entries.iter().filter_map(|it| {
                    if let EntryExpr::MapEntry(it) = &it.expr { Some(it) } else { None }
                });
                Node::Many(
                    true,
                    entries
                        .flat_map(|it| [&it.key, &it.value])
                        .map(|it| self.node(it))
                        .collect::<Result<_>>()?,
                )
            }
            Expr::Comprehension(it) => self.repeat(it)?,
            Expr::Literal(LiteralValue::Bytes(_)) | Expr::Struct(_) | Expr::Unspecified => {
                bail!("CEL's bytes and messages aren't supported")
            }
        };
        self.depth -= 1;
        Ok(node)
    }

    fn call(&mut self, CallExpr { func_name: name, target, args }: &CallExpr) -> Result<Node> {
        let target = target.as_deref().filter(|it| !is_name(it, "math"));
        let (trees, loose) = (Vec::from_iter(target.into_iter().chain(args)), self.loose.1);
        Ok(match (name.as_str(), &trees[..]) {
            (operators::LOGICAL_AND, _) => Node::Logic(false, self.nodes(args)?),
            (operators::LOGICAL_OR, _) => Node::Logic(true, self.nodes(args)?),
            (operators::CONDITIONAL, _) => Node::If(self.nodes(args)?),
            (operators::NOT_STRICTLY_FALSE, [only]) => self.node(only)?,
            (operators::INDEX, [of, key])
                if is_name(of, RECORD)
                    && let Some(key) = literal_text(key) =>
            {
                self.name(key)
            }
            (operators::INDEX, _) => Node::Index(self.nodes(args)?),
            ("matches" | "extract", [text, pattern]) => {
                let pattern = literal_text(pattern)
                    .with_context(|| format!("`{name}` takes its pattern in quotes"))?;
                Node::Match(name == "extract", Regex::new(pattern)?, Box::new(self.node(text)?))
            }
            _ if let Some(it) = OPERATORS.iter().find(|it| it.0 == name) => {
                let sides = self.nodes(args)?;
                Node::Operation(
                    if it.1 == Operator::Divide && self.loose.1 > loose {
                        Operator::Quotient
                    } else {
                        it.1
                    },
                    sides,
                )
            }
            _ => {
                let Some(function) = FUNCTIONS.iter().find(|it| it.name() == name) else {
                    let names = FUNCTIONS.iter().map(|it| it.name()).chain(["matches", "extract"]);
                    bail!(
                        "there is no function `{name}` with {} arguments; {}",
                        trees.len(),
                        suggest(
                            if name.starts_with("len") { "size" } else { name },
                            names.filter(|it| !it.contains('_'))
                        )
                    )
                };
                ensure!(function.takes(trees.len()), "`{name}` is called as `{}`", function.0);
                let nodes = trees.iter().map(|it| self.node(it)).collect::<Result<_>>()?;
                if ["int", "uint", "size"].contains(&&**name) || name.starts_with("get") {
                    self.loose.1 = loose;
                }
                Node::Call(function, nodes)
            }
        })
    }

    /// `map` and `filter` gather their results at once, where CEL would copy the list for each.
    fn repeat(&mut self, it: &ComprehensionExpr) -> Result<Node> {
        let (list, first) = (self.node(&it.iter_range)?, self.node(&it.accu_init)?);
        self.locals.extend([it.accu_var.clone(), it.iter_var.clone()]);
        let (condition, step) = match arguments(&it.loop_step, operators::CONDITIONAL) {
            Some([condition, step, _]) => (Some(condition), step),
            _ => (None, &it.loop_step),
        };
        let node = match arguments(step, operators::ADD) {
            Some([_, IdedExpr { expr: Expr::List(added), .. }])
                if let [result] = &added.elements[..] =>
            {
                let condition = condition
                    .map_or(Ok(Node::Constant(Value::Boolean(true))), |it| self.node(it))?;
                Node::Collect(Box::new([list, condition, self.node(result)?]))
            }
            _ => Node::Fold(Box::new([
                list,
                first,
                self.node(&it.loop_cond)?,
                self.node(&it.loop_step)?,
                self.node(&it.result)?,
            ])),
        };
        self.locals.truncate(self.locals.len() - 2);
        Ok(node)
    }
}
