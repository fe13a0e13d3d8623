//! The grammar of roots, and of the fields, indexes, calls and selections after them.

use super::Read;
use super::ast::{CollectionOp, Node, Origin, Path, PathOp, PathStep, WhichPayload};
use super::lexer::{ParseError, Token, TokenKind};
use super::methods::Method;
use super::parser::{Parsed, Parser, keyword, unexpected};
use super::pattern::RegexUse;
use crate::expr::Root;
use crate::expr::scope::UnknownRoot;
use crate::suggest::did_you_mean;
use crate::wording::excerpt;

impl Parser<'_> {
    pub(super) fn path(&mut self) -> Parsed<Node> {
        let token = self.advance();
        let mut steps = Vec::new();
        let origin = if token.text == "#" {
            self.variable()?
        } else if token.kind != TokenKind::Name || keyword(token.text).is_some() {
            Origin::Value(self.value(token)?)
        } else if self.in_each && self.peek().text == "(" && token.text != "T" {
            steps.push(PathStep { action: self.call(token)?, safe: false, end: self.position });
            Origin::This
        } else {
            self.name(token)?
        };
        let span = token.at..self.position;
        let names_a_root =
            matches!(origin, Origin::Payload(_) | Origin::Metadata | Origin::Context);
        let ambiguous_root = (self.in_each && names_a_root && token.kind == TokenKind::Name)
            .then(|| token.text.into());
        self.steps(&mut steps)?;
        self.reads.extend(read_of(&origin, &steps));
        Ok(match origin {
            Origin::Value(node) if steps.is_empty() => node,
            origin => Node::Path(Box::new(Path { origin, span, ambiguous_root, steps })),
        })
    }

    fn name(&mut self, token: Token<'_>) -> Parsed<Origin> {
        let next = self.peek();
        let refusal = match (token.text, next.text) {
            ("T", "(") => "type references, T(...), are not allowed",
            ("new", _) if next.kind == TokenKind::Name => "constructors ('new') are not allowed",
            (_, "(") => "there are no functions; call a method on a value, as in payload.size()",
            (name, _) if self.in_each && Root::named(name).is_none_or(|root| root == Root::Env) => {
                return Ok(Origin::Member(name.to_owned()));
            }
            ("json", ".") if self.unknown == UnknownRoot::Variable => {
                let name = self.fixed_key("a variable")?;
                return self.root(&name, token.at);
            }
            (name, _) => return self.root(name, token.at),
        };
        Err(ParseError::new(token.at, refusal))
    }

    fn root(&mut self, name: &str, at: usize) -> Parsed<Origin> {
        Ok(match Root::named(name) {
            Some(Root::Payload) => Origin::Payload(WhichPayload::Current),
            Some(Root::Start) => Origin::Payload(WhichPayload::Start),
            Some(Root::Metadata) => Origin::Metadata,
            Some(Root::Context) => Origin::Context,
            Some(Root::Nodes) => {
                let id = self.fixed_key("a node's id, as in nodes.ask or nodes['my-id']")?;
                Origin::Payload(WhichPayload::Node(id))
            }
            Some(_) => return Err(ParseError::new(at, "expressions cannot read 'env'")),
            None if self.unknown == UnknownRoot::Variable => Origin::Variable(name.to_owned()),
            None => return Err(ParseError::new(at, Root::unknown(name, |root| root != Root::Env))),
        })
    }

    fn variable(&mut self) -> Parsed<Origin> {
        let token = self.advance();
        match token.text {
            _ if token.kind != TokenKind::Name => Err(unexpected(token, "a variable's name")),
            "this" if self.in_each => Ok(Origin::This),
            "this" | "root" if matches!(self.peek().text, "." | "?." | "[") => {
                let name = self.fixed_key("a root, as in #root.payload")?;
                self.root(&name, token.at)
            }
            "this" | "root" => Ok(whole_message()),
            name if self.unknown == UnknownRoot::Variable => Ok(Origin::Variable(name.to_owned())),
            name => {
                let shown = excerpt(name);
                let hint = did_you_mean(name, ["this", "root"]);
                Err(ParseError::new(token.at, format!("unknown variable '#{shown}'{hint}")))
            }
        }
    }

    /// A `.name` or `['name']` that has to be known before evaluation.
    fn fixed_key(&mut self, wanted: &str) -> Parsed<String> {
        let opener = self.advance();
        let key = self.advance();
        match (opener.text, key.kind) {
            ("." | "?.", TokenKind::Name) => Ok(key.text.to_owned()),
            ("[", TokenKind::Quoted) => self.require("]").map(|()| key.unquoted()),
            ("." | "?." | "[", _) => Err(unexpected(key, wanted)),
            _ => Err(unexpected(opener, wanted)),
        }
    }

    fn steps(&mut self, steps: &mut Vec<PathStep>) -> Parsed<()> {
        loop {
            let safe = self.eat("?.");
            let action = if self.eat("[") {
                PathOp::Index(self.bracketed()?)
            } else if safe || self.eat(".") {
                self.member()?
            } else {
                return Ok(());
            };
            match (steps.last_mut().map(|step| &mut step.action), &action) {
                (
                    Some(PathOp::Each(each @ CollectionOp::Select, _)),
                    PathOp::Call(Method::Size, _),
                ) => {
                    *each = CollectionOp::Count;
                }
                _ => steps.push(PathStep { action, safe, end: self.position }),
            }
        }
    }

    fn bracketed(&mut self) -> Parsed<Node> {
        let node = self.expression()?;
        self.require("]").map(|()| node)
    }

    fn member(&mut self) -> Parsed<PathOp> {
        let token = self.advance();
        let each = match token.text {
            "?[" => CollectionOp::Select,
            "^[" => CollectionOp::First,
            "$[" => CollectionOp::Last,
            "![" => CollectionOp::Project,
            _ if token.kind != TokenKind::Name => {
                return Err(unexpected(token, "a field or method"));
            }
            _ if self.peek().text == "(" => return self.call(token),
            name => return Ok(PathOp::Field(name.to_owned())),
        };
        let outside = std::mem::replace(&mut self.in_each, true);
        let body = self.bracketed()?;
        self.in_each = outside;
        Ok(PathOp::Each(each, body))
    }

    fn call(&mut self, name: Token<'_>) -> Parsed<PathOp> {
        self.require("(")?;
        let mut arguments = self.separated(")", Self::expression)?;
        let method = Method::find(name.text, arguments.len())
            .map_err(|reason| ParseError::new(name.at, reason))?;
        if let Some(usage) = RegexUse::of(method)
            && let Some(pattern) = arguments.pop()
        {
            return self.regex(pattern, usage, name.at).map(PathOp::Search);
        }
        Ok(PathOp::Call(method, arguments))
    }
}

fn read_of(origin: &Origin, steps: &[PathStep]) -> Option<Read> {
    let (root, name) = match origin {
        Origin::Payload(WhichPayload::Current) => (Root::Payload, ""),
        Origin::Payload(WhichPayload::Start) => (Root::Start, ""),
        Origin::Payload(WhichPayload::Node(id)) => (Root::Nodes, id.as_str()),
        Origin::Metadata => (Root::Metadata, ""),
        Origin::Context => (Root::Context, ""),
        Origin::Variable(name) => (Root::Variable, name.as_str()),
        Origin::This | Origin::Member(_) | Origin::Value(_) => return None,
    };
    let key = steps.first().and_then(|step| match &step.action {
        PathOp::Call(Method::Get | Method::GetOrDefault, arguments) => arguments.first()?.as_str(),
        _ => step.key(),
    });
    Some(Read { root, name: name.into(), key: key.map(String::from) })
}

/// A bare `#root`.
fn whole_message() -> Origin {
    let entry = |key: &str, origin| {
        (
            key.to_owned(),
            Node::Path(Box::new(Path {
                origin,
                span: 0..0,
                ambiguous_root: None,
                steps: Vec::new(),
            })),
        )
    };
    Origin::Value(Node::Map(vec![
        entry("payload", Origin::Payload(WhichPayload::Current)),
        entry("metadata", Origin::Metadata),
    ]))
}
