//! What the API server asks the operator before it stores an `App`.

use steadyloop_kube::Object;
use steadyloop_webhook::{Admission, Denial, Webhooks};

use crate::{App, NAME, NAMESPACE};

/// The webhooks. Their certificates are made and rotated by the operator itself.
pub fn webhooks() -> Webhooks {
    Webhooks::new(NAME, NAMESPACE)
        .defaulting(default)
        .validating(validate)
}

fn default(app: &mut App, _: &Admission<App>) -> Result<(), Denial> {
    app.spec.replicas.get_or_insert(1);
    Ok(())
}

/// Only what changes is checked, so that an `App` from before a rule can still lose a finalizer.
/// Whole specs would not compare equal, because `default` may have filled in the new one.
fn validate(app: &App, admission: &Admission<App>) -> Result<(), Denial> {
    let old = admission.old();
    // The name is the value of a label on its pods.
    if old.is_none() && app.key().name().len() > 63 {
        return Err(Denial::invalid("metadata.name", "is over 63 characters"));
    }
    let is_new_image = old.is_none_or(|old| old.spec.image != app.spec.image);
    let last_part = app.spec.image.rsplit('/').next().unwrap_or_default();
    if is_new_image && !last_part.contains(':') {
        return Err(Denial::invalid("spec.image", "needs a tag or a digest"));
    }
    Ok(())
}
