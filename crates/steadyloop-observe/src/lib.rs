//! Metrics, health checks and a live page for a steadyloop manager.
