//! Runs the service until SIGTERM or Ctrl-C, or changes one tenant.

use std::env;
use std::path::Path;
use std::process::ExitCode;

use service::{Local, QUEUE, Tenants};
use steadyloop::{BoxError, Context, Election, Manager, report};

fn main() -> ExitCode {
    env_logger::init_from_env(env_logger::Env::new().default_filter_or("info"));
    let Err(error) = run() else {
        return ExitCode::SUCCESS;
    };
    log::error!("{}", report(&*error));
    ExitCode::FAILURE
}

fn run() -> Result<(), BoxError> {
    let cx = Context::new(&steadyloop_daemon::stop_on_signals()?);
    let folder = env::var_os("DATA_DIR").unwrap_or("data".into());
    let open = || Local::open(&cx, Path::new(&folder));
    let arguments = Vec::from_iter(env::args().skip(1));
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        [] => serve(&cx, open()?),
        ["set", tenant, plan] => open()?.set_plan(&cx, tenant, Some(plan)),
        ["remove", tenant] => open()?.set_plan(&cx, tenant, None),
        _ => Err("the arguments are none, `set TENANT PLAN` or `remove TENANT`".into()),
    }
}

fn serve(cx: &Context, backend: Local) -> Result<(), BoxError> {
    let store = backend.database().clone();
    // Of several processes on one database, the one that holds the lock does the work.
    let election = Election::new(store.clone(), QUEUE).stand_again();
    let manager = Manager::new().controller(Tenants { store, backend });
    let address = env::var("OBSERVE_ADDRESS").unwrap_or("127.0.0.1:8080".into());
    let manager = steadyloop_observe::serve(manager.election(election), address)?;
    Ok(manager.run_until(4, cx.stop())?)
}
