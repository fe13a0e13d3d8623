//! The handlers of the `/v1` routes.

pub mod list;
pub mod operate;
pub mod question;
pub mod read;
pub mod start;

pub use self::read::Journal;
