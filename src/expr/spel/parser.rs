//! The grammar of operators and literals. Names and what follows them are in `paths`.

use serde_json::Value;

use super::Read;
use super::ast::{Arm, Node, Operation, Regex};
use super::lexer::{ParseError, Token, TokenKind, tokenize};
use super::operators::Operator;
use super::pattern::{Pattern, RegexUse};
use crate::expr::MAX_NESTING;
use crate::expr::scope::UnknownRoot;
use crate::wording::excerpt;

/// The most regexes in one expression. Each can take megabytes once compiled, so limiting the
/// expression's length is not enough.
const MAX_PATTERNS: usize = 64;

pub(super) type Parsed<T> = Result<T, ParseError>;

pub(super) struct Parser<'s> {
    /// What is still to be read, the next token last.
    tokens: Vec<Token<'s>>,
    length: usize,
    depth: usize,
    patterns: usize,
    /// Where the latest token ended.
    pub(super) position: usize,
    pub(super) unknown: UnknownRoot,
    /// Whether `#this` is an item of a collection here.
    pub(super) in_each: bool,
    pub(super) reads: Vec<Read>,
}

#[derive(Clone, Copy)]
enum Infix {
    Or,
    And,
    Matches,
    Binary(Operator),
}

impl Infix {
    fn of(token: Token<'_>) -> Option<Self> {
        match token.text.to_ascii_lowercase().as_str() {
            "||" | "or" => Some(Self::Or),
            "&&" | "and" => Some(Self::And),
            "matches" => Some(Self::Matches),
            other => Operator::named(other).map(Self::Binary),
        }
    }

    fn precedence(self) -> u8 {
        match self {
            Self::Or => 1,
            Self::And => 2,
            Self::Binary(Operator::Add | Operator::Subtract) => 4,
            Self::Binary(Operator::Multiply | Operator::Divide | Operator::Remainder) => 5,
            Self::Matches | Self::Binary(_) => 3,
        }
    }
}

/// The tree, and the ids of the nodes that it reads.
pub(super) fn parse(source: &str, unknown: UnknownRoot) -> Parsed<(Node, Vec<Read>)> {
    let mut tokens = tokenize(source)?;
    tokens.reverse();
    let mut parser = Parser {
        tokens,
        length: source.len(),
        depth: 0,
        patterns: 0,
        position: 0,
        unknown,
        in_each: false,
        reads: Vec::new(),
    };
    let tree = parser.choice()?;
    match parser.peek() {
        Token { kind: TokenKind::End, .. } => Ok((tree, parser.reads)),
        extra => Err(unexpected(extra, "an operator")),
    }
}

pub(super) fn unexpected(token: Token<'_>, wanted: &str) -> ParseError {
    let found = match token.kind {
        TokenKind::End => "the end".to_owned(),
        _ => format!("`{}`", excerpt(token.text)),
    };
    ParseError::new(token.at, format!("expected {wanted}, found {found}"))
}

impl<'s> Parser<'s> {
    pub(super) fn peek(&self) -> Token<'s> {
        self.tokens.last().copied().unwrap_or(Token {
            kind: TokenKind::End,
            text: "",
            at: self.length,
        })
    }

    pub(super) fn advance(&mut self) -> Token<'s> {
        let token = self.peek();
        self.tokens.pop();
        self.position = token.at + token.text.len();
        token
    }

    pub(super) fn eat(&mut self, text: &str) -> bool {
        let found = self.peek().text.eq_ignore_ascii_case(text);
        if found {
            self.advance();
        }
        found
    }

    pub(super) fn require(&mut self, symbol: &str) -> Parsed<()> {
        if self.eat(symbol) { Ok(()) } else { Err(unexpected(self.peek(), &format!("`{symbol}`"))) }
    }

    /// An expression inside another.
    pub(super) fn expression(&mut self) -> Parsed<Node> {
        self.nested(Self::choice)
    }

    /// Items between commas, up to and including `close`.
    pub(super) fn separated<T>(
        &mut self,
        close: &str,
        item: fn(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() && !self.eat(",") {
                return Err(unexpected(self.peek(), &format!("`,` or `{close}`")));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Compiles a literal pattern now, and leaves any other for evaluation.
    pub(super) fn regex(&mut self, node: Node, usage: RegexUse, at: usize) -> Parsed<Regex> {
        let Some(text) = node.as_str() else { return Ok(Regex::Computed(node, usage)) };
        self.patterns += 1;
        if self.patterns > MAX_PATTERNS {
            let reason = format!("more than the limit of {MAX_PATTERNS} regular expressions");
            return Err(ParseError::new(at, reason));
        }
        let pattern =
            Pattern::new(text, usage).map_err(|why| ParseError::new(at, why.to_string()))?;
        Ok(Regex::Compiled(Box::new(pattern)))
    }

    /// All recursion passes through here, which bounds the stack of parsing and evaluation alike.
    fn nested(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<Node>) -> Parsed<Node> {
        if self.depth == MAX_NESTING {
            let reason = format!("nesting is deeper than the limit of {MAX_NESTING}");
            return Err(ParseError::new(self.peek().at, reason));
        }
        self.depth += 1;
        let node = parse(self);
        self.depth -= 1;
        node
    }

    fn choice(&mut self) -> Parsed<Node> {
        let mut arms = Vec::new();
        loop {
            let operand = self.operations(0)?;
            if self.eat("?:") {
                arms.push(Arm::Present(operand));
            } else if self.eat("?") {
                arms.push(Arm::When(operand, self.expression()?));
                self.require(":")?;
            } else if arms.is_empty() {
                return Ok(operand);
            } else {
                return Ok(Node::Choice(arms, Box::new(operand)));
            }
        }
    }

    /// Operands joined by the operators that bind tighter than `floor`.
    fn operations(&mut self, floor: u8) -> Parsed<Node> {
        let first = self.unary()?;
        let mut rest = Vec::new();
        while let Some(infix) = Infix::of(self.peek()).filter(|infix| infix.precedence() > floor) {
            self.advance();
            rest.push(self.operation(infix)?);
        }
        Ok(if rest.is_empty() { first } else { Node::Operations(Box::new(first), rest) })
    }

    fn operation(&mut self, infix: Infix) -> Parsed<Operation> {
        let at = self.peek().at;
        let operand = self.nested(|parser| parser.operations(infix.precedence()))?;
        Ok(match infix {
            Infix::Or => Operation::Or(operand),
            Infix::And => Operation::And(operand),
            Infix::Matches => Operation::Matches(self.regex(operand, RegexUse::Match, at)?),
            Infix::Binary(operator) => Operation::Binary(operator, operand),
        })
    }

    fn unary(&mut self) -> Parsed<Node> {
        if self.eat("!") || self.eat("not") {
            return Ok(Node::Not(Box::new(self.nested(Self::unary)?)));
        }
        let sign = match self.peek().text {
            "-" => -1,
            "+" => 1,
            _ => return self.path(),
        };
        self.advance();
        let signed = Operation::Binary(Operator::Multiply, self.nested(Self::unary)?);
        Ok(Node::Operations(Box::new(Node::literal(sign)), vec![signed]))
    }

    /// A literal, or an expression in parentheses, that begins with `token`.
    pub(super) fn value(&mut self, token: Token<'_>) -> Parsed<Node> {
        match (token.kind, token.text) {
            (TokenKind::Number, _) => token.number().map(Node::literal),
            (TokenKind::Quoted, _) => Ok(Node::literal(token.unquoted())),
            (_, "(") => self.expression().and_then(|node| self.require(")").map(|()| node)),
            (_, "{") => self.collection(),
            (_, word) => {
                keyword(word).map(Node::literal).ok_or_else(|| unexpected(token, "a value"))
            }
        }
    }

    fn collection(&mut self) -> Parsed<Node> {
        if self.eat(":") {
            return self.require("}").map(|()| Node::Map(Vec::new()));
        }
        match self.tokens.as_slice() {
            [.., Token { text: ":", .. }, key] if key.kind != TokenKind::Symbol => {
                self.separated("}", Self::entry).map(Node::Map)
            }
            _ => self.separated("}", Self::expression).map(Node::List),
        }
    }

    fn entry(&mut self) -> Parsed<(String, Node)> {
        let token = self.advance();
        let key = match token.kind {
            TokenKind::Name | TokenKind::Number => token.text.to_owned(),
            TokenKind::Quoted => token.unquoted(),
            TokenKind::Symbol | TokenKind::End => return Err(unexpected(token, "a key")),
        };
        self.require(":")?;
        Ok((key, self.expression()?))
    }
}

pub(super) fn keyword(word: &str) -> Option<Value> {
    match word.to_ascii_lowercase().as_str() {
        "true" => Some(Value::Bool(true)),
        "false" => Some(Value::Bool(false)),
        "null" => Some(Value::Null),
        _ => None,
    }
}
