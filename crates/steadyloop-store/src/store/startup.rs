//! The objects that a real API server makes when it starts.
//!
//! `startup.txt` holds those that are the same in every cluster, one on each line. The conformance
//! suite compares it with a real server, and can write it anew.

use std::net::Ipv4Addr;

use http::Request;

use super::Store;
use crate::model::{Value, builtin, json, key_of};

impl Store {
    /// Creates those that are missing of the stock roles and their bindings, the `system-` priority
    /// classes, the `kubernetes` Service and the like. The server is at `port`, and `authority`
    /// is its certificate authority in PEM.
    #[doc(hidden)]
    pub fn add_startup_objects(&self, port: u16, authority: &str) {
        let fixed = include_str!("startup.txt").lines();
        let fixed = fixed.map(|line| serde_json::from_str(line).expect("the table holds JSON"));
        let is_missing = |object: &Value| {
            self.storage.lock().get(&builtin(object["kind"].text()).id, &key_of(object)).is_none()
        };
        let missing: Vec<Value> =
            fixed.chain(self.particular(port, authority)).filter(is_missing).collect();
        if missing.is_empty() {
            return;
        }
        // On a copy, so that a data folder is synced once.
        let trial = self.copy_in_memory();
        for object in &missing {
            let resource = builtin(object["kind"].text());
            let root = if resource.group.is_empty() { "api" } else { "apis" };
            let place =
                object.at("metadata.namespace").as_str().map(|name| format!("namespaces/{name}/"));
            let path = format!(
                "/{root}/{}/{}{}",
                resource.api_version,
                place.unwrap_or_default(),
                resource.plural
            );
            let request = Request::post(&path).body(object.to_bytes()).expect("the path is valid");
            let status = trial.handle(&request).status();
            // A quota, or a Service from another range of addresses, can be in the way.
            if !status.is_success() {
                log::warn!("cannot create {path}/{}: {status}", object.at("metadata.name").text());
            }
        }
        if !self.adopt(&trial) {
            log::warn!("cannot write the start-up objects; is the disk full?");
        }
    }

    /// Those that depend on the cluster.
    fn particular(&self, port: u16, authority: &str) -> [Value; 4] {
        let (network, length) = self.options.service_range;
        let network = Ipv4Addr::from_bits(network.to_bits() & !(u32::MAX >> length));
        let config_map = |name: &str, data: Value| {
            let metadata = json!({ "name": name, "namespace": "kube-system" });
            json!({ "kind": "ConfigMap", "metadata": metadata, "data": data })
        };
        let today: String = self.options.now().strftime("%F").to_string();
        [
            json!({
                "kind": "Service",
                "metadata": {
                    "name": "kubernetes", "namespace": "default",
                    "labels": { "component": "apiserver", "provider": "kubernetes" },
                },
                "spec": {
                    "clusterIP": self.options.api_server_address().to_string(),
                    "ports": [{ "name": "https", "port": 443, "targetPort": port }],
                },
            }),
            json!({
                "kind": "ServiceCIDR", "metadata": { "name": "kubernetes" },
                "spec": { "cidrs": [format!("{network}/{length}")] },
            }),
            config_map(
                "extension-apiserver-authentication",
                json!({ "client-ca-file": authority }),
            ),
            config_map(
                "kube-apiserver-legacy-service-account-token-tracking",
                json!({ "since": today }),
            ),
        ]
    }
}
