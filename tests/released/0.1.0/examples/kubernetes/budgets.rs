//! Gives every Deployment a PodDisruptionBudget, and restores one that is changed or deleted.

use k8s_openapi::api::{apps::v1::Deployment, policy::v1::PodDisruptionBudget};
use steadyloop::{Action, BoxError, Context, Controller, Manager, Sources, crossbeam_channel};
use steadyloop_kube::{Client, Error, Informer, ObjectKey, Patch, child_of, json};

pub(crate) struct Budgets {
    pub(crate) client: Client,
    pub(crate) deployments: Informer<Deployment>,
}

impl Controller for Budgets {
    type Key = ObjectKey;
    type Error = Error;

    fn sources(&self) -> Sources<'_, ObjectKey> {
        let budgets = self.client.informer::<PodDisruptionBudget>();
        Sources::new().with(self.deployments.generations()).with(budgets.owners::<Deployment>())
    }

    fn reconcile(&self, key: &ObjectKey, cx: &Context) -> Result<Action, Error> {
        let found = self.deployments.get(key)?;
        let Some(owner) = found.filter(|it| it.metadata.deletion_timestamp.is_none()) else {
            return Ok(Action::Done); // its budget is deleted with it
        };
        let selector = owner.spec.as_ref().map(|spec| &spec.selector);
        let budget = json!({
            "metadata": child_of(&*owner, key.name()),
            "spec": { "maxUnavailable": 1, "selector": selector },
        });
        self.client.api::<PodDisruptionBudget>().patch(cx, key, Patch::Apply(budget))?;
        Ok(Action::Done)
    }
}

fn main() -> Result<(), BoxError> {
    let client = Client::infer()?;
    let budgets = Budgets { deployments: client.informer(), client };
    Ok(Manager::new().controller(budgets).run(2, crossbeam_channel::never::<()>())?)
}
