//! A stoppable blocking HTTP client and a small server, internal to steadyloop.
