//! The routes, on a manager with a failing, a stuck and a hot key.

mod outside_programs;
mod routes;
mod troubled;
