//! Requests, limits and quotas.

use steadyloop_types::{Amount, Name};

use super::Site;
use crate::model::Value;
use crate::rules::Field;

const QUOTA_RESOURCES: &str = "cpu memory ephemeral-storage storage requests.cpu requests.memory \
    requests.storage requests.ephemeral-storage limits.cpu limits.memory limits.ephemeral-storage";
const COUNTED_RESOURCES: &str = "pods services replicationcontrollers resourcequotas secrets \
    configmaps persistentvolumeclaims services.nodeports services.loadbalancers";

/// A resource that Kubernetes itself does not know, such as `example.com/gpu`.
fn is_extended(name: &str) -> bool {
    name.contains('/') && !name.contains("kubernetes.io/")
}

fn is_huge_pages(name: &str) -> bool {
    name.starts_with("hugepages-")
}

fn check_amount(name: &str, amount: Field, is_count: bool) {
    amount.spells(name, Name::Qualified);
    amount.must(amount.amount() >= Amount::ZERO, "must be greater than or equal to 0");
    amount.must(!is_count || amount.amount().millis() % 1000 == 0, "must be an integer");
}

pub(super) fn container_list(list: Field, _: &Site) {
    for (name, amount) in list.each_entry() {
        let standard =
            matches!(name, "cpu" | "memory" | "ephemeral-storage") || is_huge_pages(name);
        let why = "must be a standard resource for containers, or be fully qualified";
        amount.must(standard || name.contains('/') && !name.starts_with("requests."), why);
        check_amount(name, amount, is_extended(name));
        if let Some(size) = name.strip_prefix("hugepages-") {
            let size: i64 = size.parse().map_or(0, Amount::units);
            let whole = size > 0 && amount.amount().units() % size == 0;
            amount.must(whole, "must be a multiple of the page size");
        }
    }
}

pub(super) fn requests_and_limits(resources: Field, _: &Site) {
    let (requests, limits) = (resources.field("requests"), resources.field("limits"));
    for (name, request) in requests.entries() {
        let is_exact = is_extended(name) || is_huge_pages(name);
        match limits.get(name) {
            None if is_exact => {
                limits.missing("Limit must be set for non overcommitable resources")
            }
            None => {}
            Some(limit) if is_exact => {
                let why = format_args!("must be equal to {name} limit of {}", limit.text());
                requests.holding(request).must(request.amount() == limit.amount(), why);
            }
            Some(limit) => {
                let why =
                    format_args!("must be less than or equal to {name} limit of {}", limit.text());
                requests.holding(request).must(request.amount() <= limit.amount(), why);
            }
        }
    }
    let names = || requests.entries().chain(limits.entries()).map(|(name, _)| name.as_str());
    if names().any(is_huge_pages) && !names().any(|name| matches!(name, "cpu" | "memory")) {
        resources.forbidden("HugePages require cpu or memory");
    }
}

/// The resources of a pod as a whole bound those of its containers.
pub(super) fn of_pod(spec: Field, _: &Site) {
    let (requests, limits) = (spec.field("resources.requests"), spec.field("resources.limits"));
    if spec.at("resources.claims").is_array() {
        spec.field("resources.claims").forbidden("may not be set for a pod as a whole");
    }
    let is_supported = |name: &str| matches!(name, "cpu" | "memory") || is_huge_pages(name);
    for (name, amount) in requests.each_entry().chain(limits.each_entry()) {
        amount.must(is_supported(name), "must be cpu, memory or huge pages");
    }
    let containers = spec.at("containers").items();
    for (name, request) in
        requests.each_entry().filter(|(name, _)| is_supported(name)).take(MAX_POD_RESOURCES)
    {
        let each = containers.iter().map(|each| each.at("resources.requests")[name].amount());
        let why = "must be greater than or equal to aggregate container requests";
        request.must(each.sum::<Amount>() <= request.amount(), why);
    }
    for container in spec.field("containers").each() {
        for (name, limit) in container.field("resources.limits").each_entry() {
            let fits = limits.get(name).is_none_or(|most| limit.amount() <= most.amount());
            limit.must(fits, "must be less than or equal to pod limits");
        }
    }
}

/// Each is summed over all containers, so only this many are. A machine has a few page sizes.
const MAX_POD_RESOURCES: usize = 16;

pub(super) fn of_quota(hard: Field, _: &Site) {
    for (name, amount) in hard.each_entry() {
        let is_in = |names: &str| names.split(' ').any(|each| each == name);
        let standard = is_in(QUOTA_RESOURCES) || is_in(COUNTED_RESOURCES);
        let known =
            standard || name.contains('/') || is_huge_pages(name.trim_start_matches("requests."));
        amount.must(known, "must be a standard resource for quota, or be fully qualified");
        let is_count =
            is_in(COUNTED_RESOURCES) || is_extended(name) && !name.starts_with("requests.");
        check_amount(name, amount, is_count && !name.contains(".storageclass.storage.k8s.io/"));
    }
}

pub(super) fn limit_order(item: Field, _: &Site) {
    const ORDER: [&str; 4] = ["min", "defaultRequest", "default", "max"];
    for (position, lesser) in ORDER.into_iter().enumerate() {
        for (name, amount) in item.field(lesser).each_entry() {
            for greater in &ORDER[position + 1..] {
                let fits = |most: &Value| amount.amount() <= most.amount();
                let why = format_args!("{lesser} value is greater than {greater} value");
                amount.must(item.at(greater).get(name).is_none_or(fits), why);
            }
        }
    }
    for (name, ratio) in item.field("maxLimitRequestRatio").each_entry() {
        ratio.must(ratio.amount().millis() >= 1000, "ratio is less than 1");
        let [least, most] =
            ["min", "max"].map(|bound| item.at(bound)[name].amount().millis() as f64);
        let fits = least * most == 0.0 || ratio.amount().millis() as f64 <= most / least * 1000.0;
        ratio.must(fits, "ratio is greater than max/min");
    }
}
