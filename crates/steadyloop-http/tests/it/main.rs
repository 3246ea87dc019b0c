//! The client and the server, over loopback.

mod client;
mod logs;
mod peers;
mod pool;
mod proxy;
mod server;
mod tls;
