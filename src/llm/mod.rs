//! The wire formats of chat models. No sockets, no clock.
