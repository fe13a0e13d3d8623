//! Rules that decide whether a call may go ahead. No sockets, no clock.

pub(crate) mod egress;
