//! Kubernetes' stock controllers, as steadyloop controllers.
