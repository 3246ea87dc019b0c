//! Resources that workers take turns with.

use std::fmt;

use crossbeam_channel::{Receiver, Sender, select_biased, unbounded};

use crate::context::Context;
use crate::stop::Stopped;

type Open<'a, T, E> = Box<dyn Fn(&Context) -> Result<T, E> + Send + Sync + 'a>;

/// Lends out up to a fixed number of resources, such as connections, opening them as needed.
///
/// One that was in use during an error or a panic may be broken, so it is dropped.
///
/// ```
/// use std::io::{self, Write};
/// use steadyloop::{Context, service::Pool};
///
/// let connections = Pool::new(4, |_| io::Result::Ok(io::sink()));
/// connections.with(&Context::background(), |connection| connection.write_all(b"hello"))?;
/// # io::Result::Ok(())
/// ```
pub struct Pool<'a, T, E> {
    open: Open<'a, T, E>,
    idle: (Sender<T>, Receiver<T>),
    /// One token for each resource that may yet be opened.
    vacancies: (Sender<()>, Receiver<()>),
}

/// Gives a place in the pool back, unless it is emptied first.
struct Permit<'a>(Option<&'a Sender<()>>);

impl<'a, T, E: From<Stopped>> Pool<'a, T, E> {
    /// An empty pool that will hold up to `size` resources, and at least one.
    pub fn new(size: usize, open: impl Fn(&Context) -> Result<T, E> + Send + Sync + 'a) -> Self {
        let vacancies = unbounded();
        (0..size.max(1)).for_each(|_| _ = vacancies.0.send(()));
        Self { open: Box::new(open), idle: unbounded(), vacancies }
    }

    /// Runs `work` with exclusive use of a resource, waiting for one until `cx` stops.
    ///
    /// To keep the resource after an error that does not mean that it is broken, return the error
    /// inside the `Ok`.
    pub fn with<R>(&self, cx: &Context, work: impl FnOnce(&mut T) -> Result<R, E>) -> Result<R, E> {
        let idle: Option<T> = select_biased! {
            recv(self.idle.1) -> resource => resource.ok(),
            recv(self.vacancies.1) -> _ => None,
            recv(cx.stop().receiver()) -> _ => return Err(Stopped.into()),
        };
        let mut permit = Permit(Some(&self.vacancies.0));
        let mut resource = idle.map_or_else(|| (self.open)(cx), Ok)?;
        let result = work(&mut resource)?;
        permit.0 = None;
        let _ = self.idle.0.send(resource);
        Ok(result)
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        if let Some(vacancies) = self.0 {
            let _ = vacancies.send(());
        }
    }
}

impl<T, E> fmt::Debug for Pool<'_, T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("idle", &self.idle.1.len()).finish_non_exhaustive()
    }
}
