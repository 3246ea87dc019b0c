//! Passes news on to a manager's observers, whose panics must not reach a worker.

use std::sync::Arc;

use crate::failure::contain;
use crate::observe::{Notice, NoticeKind, Observer, Reconciled};

#[derive(Clone, Default)]
pub(crate) struct Observers(Vec<Arc<dyn Observer>>);

pub(crate) struct OnNotice<F>(pub(crate) F);

impl Observers {
    pub(crate) fn push(&mut self, observer: impl Observer + 'static) {
        self.0.push(Arc::new(observer));
    }

    pub(crate) fn reconciled(&self, reconciled: &Reconciled<'_>) {
        for observer in &self.0 {
            contain("an observer", || observer.reconciled(reconciled));
        }
    }

    /// Logs the notice, and tells the observers.
    pub(crate) fn announce(&self, notice: &Notice) {
        let is_panic = matches!(notice.kind, NoticeKind::Panic(_));
        let level = if is_panic { log::Level::Error } else { log::Level::Warn };
        let (controller, key) = (&*notice.name, notice.keys.first().map(String::as_str));
        log::log!(level, controller, key; "{notice}");
        self.tell(notice);
    }

    pub(crate) fn tell(&self, notice: &Notice) {
        for observer in &self.0 {
            contain("an observer", || observer.notice(notice));
        }
    }
}

impl<F: Fn(&Notice) + Send + Sync> Observer for OnNotice<F> {
    fn notice(&self, notice: &Notice) {
        (self.0)(notice);
    }
}

macro_rules! forward_observer {
    ($($pointer:ty),*) => {$(
        impl<O: Observer + ?Sized> Observer for $pointer {
            fn reconciled(&self, reconciled: &Reconciled<'_>) {
                O::reconciled(self, reconciled);
            }

            fn notice(&self, notice: &Notice) {
                O::notice(self, notice);
            }
        }
    )*};
}

forward_observer!(&O, Arc<O>, Box<O>);
