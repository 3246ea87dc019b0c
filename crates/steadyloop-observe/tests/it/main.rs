//! The routes, on managers with troubled keys and broken parts.

mod broken_parts;
mod outside_programs;
mod routes;
mod troubled;
