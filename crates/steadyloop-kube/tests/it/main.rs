//! The client against scripted servers. The `tests` package runs it against whole ones.

mod caches;
mod discovery;
mod events;
mod https;
mod kubeconfigs;
mod leadership;
mod mistakes;
mod own_writes;
mod redirects;
mod requests;
mod script;
mod versions;
