//! Finalizers that an earlier run added, and that no controller of this one removes.

use super::Store;

const PROTECTED: [(&str, &str); 2] =
    [("pvc-protection", "persistentvolumeclaims"), ("pv-protection", "persistentvolumes")];

impl Store {
    /// A warning for each kind that has them, if only `controllers` run.
    pub(super) fn stranded_finalizers(&self, controllers: &[&str]) -> Vec<String> {
        let absent = PROTECTED.iter().filter(|(controller, _)| !controllers.contains(controller));
        let warning = |(controller, resource): &(&str, &str)| {
            let finalizer = format!("kubernetes.io/{controller}");
            let mut held = self.objects_of(resource);
            held.retain(|object| object.value.at("metadata.finalizers").holds(&finalizer));
            (!held.is_empty()).then(|| {
                format!(
                    "the finalizer {finalizer} is on {} of the {resource}, but {controller} does not \
                     run, so their deletion will not finish: run it, or remove the finalizer",
                    held.len()
                )
            })
        };
        absent.filter_map(warning).collect()
    }
}

#[test]
fn only_a_finalizer_without_its_controller_is_warned_of() {
    let store = Store::new(crate::model::Options::default());
    store.set_controllers(vec!["pvc-protection"]);
    let claim = r#"{"metadata": {"name": "a"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1"}}}}"#;
    let request = http::Request::post("/api/v1/namespaces/default/persistentvolumeclaims");
    assert_eq!(store.handle(&request.body(claim.into()).unwrap()).status(), 201);
    assert_eq!(store.stranded_finalizers(&["pvc-protection"]), [""; 0]);
    let warnings = store.stranded_finalizers(&[]);
    assert!(warnings.len() == 1 && warnings[0].contains("pvc-protection is on 1 of"));
}
