//! The checks that a table calls by name, because its tests cannot say them.

use super::{Site, cluster, job, metadata, network, pod, resources, storage, workload};
use crate::rules::Field;

pub(super) fn named(name: &str) -> fn(Field, &Site) {
    match name {
        "labels" => |field, _| metadata::labels(field),
        "labels-and-annotations" => |field, _| metadata::labels_and_annotations(field),
        "only-labels-and-annotations" => metadata::only_labels_and_annotations,
        "name-prefix" => metadata::name_prefix,
        "selector-size" => metadata::selector_size,

        "block-devices" => pod::block_devices,
        "file-field" => pod::file_field,
        "host-network-port" => pod::host_network_port,
        "host-sysctl" => pod::host_sysctl,
        "init-container" => pod::init_container,
        "one-source-each" => pod::one_source_each,
        "pod-update" => pod::update,
        "variable-field" => pod::variable_field,
        "windows-context" => pod::windows_context,

        "container-resource-list" => resources::container_list,
        "limit-order" => resources::limit_order,
        "pod-resources" => resources::of_pod,
        "quota-resources" => resources::of_quota,
        "requests-and-limits" => resources::requests_and_limits,

        "replica-counts" => workload::replica_counts,
        "selects-template" => workload::selects_template,
        "stateful-set-update" => workload::stateful_set_update,

        "ascending" => job::ascending,
        "generated-selector" => job::generated_selector,
        "job-status" => job::status,
        "job-update" => job::update,
        "schedule" => job::schedule,
        "succeeded-indexes" => job::succeeded_indexes,
        "time-zone" => job::time_zone,

        "one-address-per-family" => network::one_address_per_family,
        "routable-address" => network::routable_address,
        "strict-subnets" => network::strict_subnets,

        "claim-size" => storage::claim_size,
        "claim-update" => storage::claim_update,
        "same-data-source" => storage::same_data_source,
        "volume-source-update" => storage::volume_source_update,

        "certificates" => cluster::certificates,
        "data-size" => cluster::data_size,
        "decision" => cluster::decision,
        "decisions-kept" => cluster::decisions_kept,
        "event-namespace" => cluster::event_namespace,
        "json-object" => cluster::json_object,
        "resource-wildcards" => cluster::resource_wildcards,
        "service-path" => cluster::service_path,
        "signing-request" => cluster::signing_request,
        _ => panic!("a table calls the unknown check {name:?}"),
    }
}
