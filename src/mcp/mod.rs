//! The messages of the Model Context Protocol. No sockets, no clock.
