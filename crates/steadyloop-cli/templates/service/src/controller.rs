//! The control loop.

use steadyloop::durable::{self, Store};
use steadyloop::{Action, BoxError, Context, Controller, Sources};

/// The durable queue of the tenants that have changed.
pub const QUEUE: &str = "tenants";

/// All that a reconcile reads and writes, so that the tests can make any of it fail.
pub trait Backend: Send + Sync {
    /// The tenant's plan, or `None` if there is no such tenant.
    fn plan(&self, cx: &Context, tenant: &str) -> Result<Option<String>, BoxError>;
    /// Gives the tenant what its plan includes. It may be called again for the same plan.
    fn provision(&self, cx: &Context, tenant: &str, plan: &str) -> Result<(), BoxError>;
    /// Takes that away, if there is anything.
    fn release(&self, cx: &Context, tenant: &str) -> Result<(), BoxError>;
}

/// Brings each tenant that changes into line with its plan.
pub struct Tenants<S, B> {
    /// Keeps changes and retries, so that a crash loses none.
    pub store: S,
    /// Where the work is done.
    pub backend: B,
}

impl<S: Store + Clone + 'static, B: Backend> Controller for Tenants<S, B> {
    type Key = String;
    type Error = BoxError;

    fn sources(&self) -> Sources<'_, String> {
        Sources::new().with(durable::source(self.store.clone(), QUEUE))
    }

    fn reconcile(&self, tenant: &String, cx: &Context) -> Result<Action, BoxError> {
        match self.backend.plan(cx, tenant)? {
            Some(plan) => self.backend.provision(cx, tenant, &plan)?,
            None => self.backend.release(cx, tenant)?,
        }
        Ok(Action::Done)
    }
}
