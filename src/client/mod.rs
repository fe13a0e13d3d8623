//! Network and process I/O, with no actors.
