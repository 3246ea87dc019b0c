//! The rules of addresses that a table cannot say.

use std::net::IpAddr;

use super::Site;
use crate::rules::Field;
use crate::rules::table::network_of;

/// An address that traffic can be sent to.
pub(super) fn routable_address(field: Field, site: &Site) {
    let Ok(address) = field.text().parse::<IpAddr>() else {
        return field.invalid("must be a valid IP address");
    };
    let link_local = match address {
        IpAddr::V4(address) => address.is_link_local() || address.octets()[..3] == [224, 0, 0],
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    field.must(!address.is_unspecified() && !link_local, "may not be unspecified or link-local");
    let allows_loopback = site.options.service_range.0.is_loopback();
    field.must(allows_loopback || !address.is_loopback(), "may not be in the loopback range");
}

pub(super) fn one_address_per_family(list: Field, _: &Site) {
    let mut families = Vec::new();
    for item in list.each() {
        match item.at("ip").text().parse::<IpAddr>() {
            Ok(address) if families.contains(&address.is_ipv4()) => {
                list.invalid("may specify no more than one IP for each IP family");
            }
            Ok(address) => families.push(address.is_ipv4()),
            Err(_) => item.invalid("must be a valid IP address"),
        }
    }
}

pub(super) fn strict_subnets(list: Field, site: &Site) {
    if let Some(outer) = network_of(site.scope.this["cidr"].text()) {
        list.each().for_each(|except| strict_subnet(except, outer));
    }
}

fn strict_subnet(except: Field, (outer, outer_length): (IpAddr, u32)) {
    let Some((inner, inner_length)) = network_of(except.text()) else { return };
    let common_bits = match (outer, inner) {
        (IpAddr::V4(outer), IpAddr::V4(inner)) => {
            Some((outer.to_bits() ^ inner.to_bits()).leading_zeros())
        }
        (IpAddr::V6(outer), IpAddr::V6(inner)) => {
            Some((outer.to_bits() ^ inner.to_bits()).leading_zeros())
        }
        _ => None,
    };
    let is_inside = common_bits >= Some(outer_length) && inner_length > outer_length;
    except.must(is_inside, "must be a strict subset of `cidr`");
}
