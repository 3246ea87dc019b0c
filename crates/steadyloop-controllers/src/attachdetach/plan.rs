//! The next step for one volume on one node.

use std::time::Duration;

/// How long a node that is down may claim to use a volume before it is detached regardless.
const UNMOUNT_PATIENCE: Duration = Duration::from_secs(6 * 60);

/// The state of the VolumeAttachment.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Actual {
    #[default]
    Detached,
    Attaching,
    Attached,
    Detaching,
}

/// All that is known of one volume on one node.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Link {
    pub(super) is_wanted: bool,
    pub(super) actual: Actual,
    /// Whether the Node lists it as attached, which lets its kubelet mount it.
    pub(super) is_reported: bool,
    pub(super) is_mounted: bool,
    pub(super) is_node_ready: bool,
    pub(super) is_node_out_of_service: bool,
    pub(super) unwanted_for: Duration,
}

#[derive(Debug, PartialEq)]
pub(super) enum Step {
    Nothing,
    Attach,
    /// It allows one node at a time, and another has it.
    AwaitOtherNode,
    Report,
    Unreport,
    /// No longer than this, if the node is down.
    AwaitUnmount(Option<Duration>),
    Detach,
}

pub(super) fn plan(link: Link, is_taken: bool) -> Step {
    match (link.is_wanted, link.actual) {
        (_, Actual::Detached | Actual::Detaching) | (true, Actual::Attaching)
            if link.is_reported =>
        {
            Step::Unreport
        }
        (true, Actual::Detached) if is_taken => Step::AwaitOtherNode,
        (true, Actual::Detached) => Step::Attach,
        (true, Actual::Attached) if !link.is_reported => Step::Report,
        (false, Actual::Attaching | Actual::Attached) => release(link),
        _ => Step::Nothing,
    }
}

/// The Node stops listing the volume before it is detached, so that it is not mounted meanwhile.
fn release(link: Link) -> Step {
    let left = UNMOUNT_PATIENCE.saturating_sub(link.unwanted_for);
    let is_forced = link.is_node_out_of_service || !link.is_node_ready && left.is_zero();
    if link.is_mounted && !is_forced {
        Step::AwaitUnmount((!link.is_node_ready).then_some(left))
    } else if link.is_reported {
        Step::Unreport
    } else {
        Step::Detach
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_detach_waits_for_the_unmount_and_is_forced_only_on_a_node_that_is_down() {
        let wanted = Link { is_wanted: true, ..Link::default() };
        let left = Link {
            actual: Actual::Attached,
            is_reported: true,
            is_mounted: true,
            ..Link::default()
        };
        let long_left = Link { unwanted_for: UNMOUNT_PATIENCE, ..left };
        let cases = [
            (wanted, false, Step::Attach),
            (wanted, true, Step::AwaitOtherNode),
            (Link { actual: Actual::Attaching, ..wanted }, false, Step::Nothing),
            (Link { actual: Actual::Detaching, ..wanted }, false, Step::Nothing),
            (Link { actual: Actual::Attached, ..wanted }, false, Step::Report),
            (left, false, Step::AwaitUnmount(Some(UNMOUNT_PATIENCE))),
            (Link { is_node_ready: true, ..long_left }, false, Step::AwaitUnmount(None)),
            (long_left, false, Step::Unreport),
            (Link { is_node_out_of_service: true, ..left }, false, Step::Unreport),
            (Link { is_mounted: false, ..left }, false, Step::Unreport),
            (Link { is_mounted: false, is_reported: false, ..left }, false, Step::Detach),
        ];
        for (link, is_taken, expected) in cases {
            assert_eq!(plan(link, is_taken), expected, "{link:?}");
        }
    }
}
