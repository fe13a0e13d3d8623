//! The way that a message has come. It keys the message's steps, and answers `nodes.<id>`.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use crate::message::Payload;

#[derive(Clone, Default)]
pub(crate) struct Trail(Option<Arc<Link>>);

struct Link {
    before: Trail,
    kind: Kind,
}

enum Kind {
    Hop(Hop),
    /// Where branches were joined: what each of their nodes emitted.
    Join(HashMap<Arc<str>, Payload>),
}

/// One output of one node.
pub(crate) struct Hop {
    pub node: Arc<str>,
    /// The node's place in its file.
    pub place: usize,
    pub port: std::borrow::Cow<'static, str>,
    /// Which of the node's outputs this is.
    pub index: usize,
    pub payload: Payload,
}

impl Trail {
    pub(crate) fn then(&self, hop: Hop) -> Self {
        Self(Some(Arc::new(Link { before: self.clone(), kind: Kind::Hop(hop) })))
    }

    /// A new start that remembers all of `branches`. Where two passed one node, the first counts.
    pub(crate) fn joining<'a>(branches: impl Iterator<Item = &'a Self>) -> Self {
        let mut seen = HashMap::new();
        let mut note = |node: &Arc<str>, payload: &Payload| {
            seen.entry(node.clone()).or_insert_with(|| payload.clone());
        };
        for kind in branches.flat_map(Self::latest_first) {
            match kind {
                Kind::Hop(hop) => note(&hop.node, &hop.payload),
                Kind::Join(joined) => joined.iter().for_each(|(node, payload)| note(node, payload)),
            }
        }
        Self(Some(Arc::new(Link { before: Self::default(), kind: Kind::Join(seen) })))
    }

    pub(crate) fn payload_of(&self, node: &str) -> Option<&Payload> {
        self.latest_first().find_map(|kind| match kind {
            Kind::Hop(hop) => (*hop.node == *node).then_some(&hop.payload),
            Kind::Join(joined) => joined.get(node),
        })
    }

    /// One value for each hop, from the first on, to sort by.
    pub(super) fn path<'a, T>(&'a self, of: impl Fn(&'a Hop) -> T) -> Vec<T> {
        let hops = self.latest_first().filter_map(|kind| match kind {
            Kind::Hop(hop) => Some(of(hop)),
            Kind::Join(_) => None,
        });
        let mut path: Vec<_> = hops.collect();
        path.reverse();
        path
    }

    fn latest_first(&self) -> impl Iterator<Item = &Kind> {
        let links = std::iter::successors(self.0.as_deref(), |link| link.before.0.as_deref());
        links.map(|link| &link.kind)
    }
}

/// `node/port.index/` for each hop. A node's id has no slash, so no two trails read the same.
impl fmt::Display for Trail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Hop { node, port, index, .. } in self.path(|hop| hop) {
            if port.contains(['%', '/']) {
                write!(f, "{node}/{}.{index}/", port.replace('%', "%25").replace('/', "%2F"))?;
            } else {
                write!(f, "{node}/{port}.{index}/")?;
            }
        }
        Ok(())
    }
}

/// One link at a time, since a long chain of nodes would overflow the stack.
impl Drop for Trail {
    fn drop(&mut self) {
        while let Some(mut link) = self.0.take().and_then(Arc::into_inner) {
            self.0 = link.before.0.take();
        }
    }
}
