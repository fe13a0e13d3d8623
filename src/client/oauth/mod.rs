//! OAuth for MCP servers over HTTP.
//!
//! A person's login begins as an [`OpenLogin`], and is then kept encrypted in the store, where all
//! processes share it and one at a time refreshes it. [`Credentials`] need no person, and their
//! tokens stay in memory. Each session has an [`Authorizer`], which gets its token from [`Logins`].

mod authorizer;
mod client;
mod credentials;
mod discovery;
mod error;
mod logins;
mod open_login;
mod request;
mod vault;

pub(crate) use authorizer::Authorizer;
pub(crate) use credentials::Credentials;
pub(crate) use error::OAuthError;
pub(crate) use logins::{Logins, login_id};
pub(crate) use open_login::{LoginRequest, OpenLogin};
pub(crate) use vault::KEY_NAME;
