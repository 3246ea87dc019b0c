//! The routes, on managers with troubled keys and broken parts.

mod broken_parts;
mod browser;
mod controls;
mod prometheus;
mod routes;
mod troubled;
