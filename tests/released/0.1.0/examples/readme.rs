use std::{fs, io, path::PathBuf, thread, time::Duration};
use steadyloop::crossbeam_channel::{Receiver, bounded, unbounded};
use steadyloop::{Action, BoxError, Context, Controller, Manager, Sources, source};

/// Keeps a home folder for every user it hears of.
struct Homes { root: PathBuf, signups: Receiver<String> }

impl Controller for Homes {
    type Key = String;
    type Error = io::Error;

    fn sources(&self) -> Sources<'_, String> {
        Sources::new().with(source::channel(self.signups.clone()))
    }

    fn reconcile(&self, user: &String, _: &Context) -> io::Result<Action> {
        fs::create_dir_all(self.root.join(user))?;
        Ok(Action::RequeueAfter(Duration::from_secs(60)))
    }
}

fn main() -> Result<(), BoxError> {
    let ((signup, signups), (shutdown, stop)) = (unbounded(), bounded::<()>(0));
    let homes = Homes { root: std::env::temp_dir().join("homes"), signups };
    let running = thread::spawn(move || Manager::new().controller(homes).run(4, stop));
    signup.send("ada".to_owned())?;
    thread::sleep(Duration::from_millis(100)); // the service does its own work here
    drop(shutdown);
    Ok(running.join().unwrap()?)
}
