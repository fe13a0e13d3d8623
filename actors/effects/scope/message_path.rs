//! The nodes that a message has come through. The path is the start of the key of each of the
//! message's steps, and it is where `${nodes.<id>}` looks.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use super::ChildRun;
use crate::message::Payload;

#[derive(Clone, Default)]
pub(crate) struct MessagePath {
    last: Option<Arc<Link>>,
    /// Set when the message is sent to a node of a sub-agent.
    child: Option<Arc<ChildRun>>,
}

struct Link {
    before: MessagePath,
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

impl MessagePath {
    pub(crate) fn then(&self, hop: Hop) -> Self {
        Self::ending_in(Link { before: self.clone(), kind: Kind::Hop(hop) })
    }

    fn ending_in(link: Link) -> Self {
        Self { last: Some(Arc::new(link)), child: None }
    }

    /// The same path, as one that begins where `child` does.
    pub(crate) fn within(mut self, child: Option<&Arc<ChildRun>>) -> Self {
        self.child = child.cloned();
        self
    }

    pub(crate) fn child(&self) -> Option<&Arc<ChildRun>> {
        self.child.as_ref()
    }

    /// An empty path that still has the outputs of the nodes on `branches`. Where two branches
    /// passed the same node, the first one's output is kept.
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
        Self::ending_in(Link { before: Self::default(), kind: Kind::Join(seen) })
    }

    pub(crate) fn payload_of(&self, node: &str) -> Option<&Payload> {
        self.latest_first().find_map(|kind| match kind {
            Kind::Hop(hop) => (*hop.node == *node).then_some(&hop.payload),
            Kind::Join(joined) => joined.get(node),
        })
    }

    /// One value for each hop, from the first on, to sort by.
    pub(crate) fn map_hops<'a, T>(&'a self, of: impl Fn(&'a Hop) -> T) -> Vec<T> {
        let hops = self.latest_first().filter_map(|kind| match kind {
            Kind::Hop(hop) => Some(of(hop)),
            Kind::Join(_) => None,
        });
        let mut path: Vec<_> = hops.collect();
        path.reverse();
        path
    }

    fn latest_first(&self) -> impl Iterator<Item = &Kind> {
        let links = std::iter::successors(self.last.as_deref(), |link| link.before.last.as_deref());
        links.map(|link| &link.kind)
    }
}

/// `node/port.index/` for each hop. A node's id has no slash, so no two paths read the same.
impl fmt::Display for MessagePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(child) = &self.child {
            f.write_str(&child.key)?;
        }
        for Hop { node, port, index, .. } in self.map_hops(|hop| hop) {
            if port.contains(['%', '/']) {
                write!(f, "{node}/{}.{index}/", port.replace('%', "%25").replace('/', "%2F"))?;
            } else {
                write!(f, "{node}/{port}.{index}/")?;
            }
        }
        Ok(())
    }
}

/// Drops one link at a time, since recursion along a long path would overflow the stack.
impl Drop for MessagePath {
    fn drop(&mut self) {
        while let Some(mut link) = self.last.take().and_then(Arc::into_inner) {
            self.last = link.before.last.take();
        }
    }
}
