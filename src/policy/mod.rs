//! Rules that decide whether a call may go ahead. No sockets, no clock.

pub(crate) mod approval;
pub(crate) mod budget;
pub(crate) mod calls;
pub(crate) mod egress;
pub(crate) mod guards;
pub(crate) mod input;
pub(crate) mod ledger;
pub(crate) mod pace;
pub(crate) mod period;
pub(crate) mod prices;
pub(crate) mod schema;
pub(crate) mod shared_counter;
