//! The client against scripted servers. The `tests` package runs it against whole ones.

mod caches;
mod events;
mod https;
mod kubeconfigs;
mod leadership;
mod own_writes;
mod requests;
mod script;
