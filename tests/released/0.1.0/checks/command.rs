//! The command's flags, exit statuses and JSON, and the embedded API server's routes.

use serde_json::Value;
use steadyloop_cluster::StockControllers;

use crate::program::{Program, Server, exits, get, steadyloop};
use crate::recorded::{Facts, add_shape, assert_kept, recorded};

#[test]
fn every_flag_is_accepted() {
    // `--help` ends the command before it does anything, but after what precedes it is parsed.
    exits(&mut steadyloop("up --no-such-flag --help"), 2);
    exits(&mut steadyloop("up --nodes many --help"), 2);
    for line in recorded("flags.txt", flags_in_help) {
        exits(steadyloop(&line).arg("--help"), 0);
    }
}

/// A command line for each spelling of each flag of each subcommand.
fn flags_in_help() -> Facts {
    let mut lines = Facts::new();
    let overview = exits(&mut steadyloop("--help"), 0);
    let listed = overview.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = listed.take_while(|line| !line.is_empty()).filter(|line| !line.starts_with("   "));
    for name in
        names.filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help")
    {
        lines.insert(name.to_owned());
        for line in exits(steadyloop(name).arg("--help"), 0).lines() {
            // A flag's description is indented further.
            if line.starts_with("  -") || line.starts_with("      --") {
                lines.extend(spellings(line).into_iter().map(|flag| format!("{name} {flag}")));
            }
        }
    }
    lines
}

/// From a line of help such as `-f, --filename <PATH>...` or `--trace[=<BOOL>]`.
fn spellings(help: &str) -> Vec<String> {
    let (flags, rest) = help.split_once('<').unwrap_or((help, ""));
    let values: &[&str] = match rest.split('>').next().unwrap() {
        "" => return Vec::new(),
        "A..B" => &[" 0..2"],
        "ADDR" => &[" 9090", " :9090", " localhost:9090", "=127.0.0.1:9090"],
        "BOOL" => &["", "=true", "=false"],
        "DURATION" => &[" 500ms", "=1m30s"],
        "FORMAT" => &[" table", " json"],
        "LIST" => &[" -job,*"],
        "N" => &[" 2"],
        "PATH" => &[" -", " one two"],
        "QPS" => &[" 2.5", " -1"],
        "RATE" => &[" 0.5"],
        "RESOURCE=AMOUNT" => &[" cpu=4,pods=110"],
        "RUNTIME" => &[" simulated", " process"],
        "SEED:FAULTS" => &[" 17:1f0c22ab"],
        "URL" => &[" http://127.0.0.1:1,http://127.0.0.1:2"],
        _ => &[" text"],
    };
    let flags = flags.trim_end_matches("[=").split(',').map(str::trim);
    flags.flat_map(|flag| values.iter().map(move |value| format!("{flag}{value}"))).collect()
}

#[test]
fn every_controller_can_be_chosen_by_both_of_its_names() {
    let catalogue = || {
        let entries = StockControllers::catalogue().iter();
        entries.flat_map(|entry| [entry.name(), entry.long_name()]).map(String::from).collect()
    };
    let names = Vec::from_iter(recorded("controllers.txt", catalogue)).join(",");
    let up = "up -f examples/manifests/shop --until-converged --timeout 100s --controllers";
    exits(steadyloop(up).arg(names), 0);
}

#[test]
fn each_outcome_has_its_exit_status() {
    for (status, arguments) in [
        (0, "--version"),
        (0, "completions bash"),
        (0, "completions elvish"),
        (0, "completions fish"),
        (0, "completions powershell"),
        (0, "completions zsh"),
        (0, "simulate -f examples/manifests/shop --seeds 0..1"),
        (1, "up -f examples/manifests/stuck --until-converged --timeout 500ms"),
        (2, "no-such-command"),
        (2, "up"),
        (2, "up -f absent --until-converged"),
        (2, "up -f examples/readme.rs --until-converged"),
        (2, "up -f examples/manifests/shop --until-converged --controllers no-such-controller"),
        (2, "simulate"),
        (2, "simulate -f examples/manifests/shop --replay nonsense"),
        (2, "controllers --kubeconfig absent"),
        (2, "agent --kubeconfig absent"),
        (2, "proxy --kubeconfig absent"),
    ] {
        exits(&mut steadyloop(arguments), status);
    }
}

#[test]
fn the_long_running_commands_work_together_and_exit_0_on_sigterm() {
    let mut server =
        Server::start(&mut steadyloop("up -f examples/manifests/shop --nodes 0 --controllers="));
    let running = ["proxy", "controllers", "agent"]
        .map(|name| Program::spawn(steadyloop(name).arg("--kubeconfig").arg(&server.kubeconfig)));
    server.program.until("the Deployment is ready", || {
        let web = get(&server.client, "/apis/apps/v1/namespaces/default/deployments/web")?;
        (web["status"]["readyReplicas"] == 3).then_some(())
    });
    for program in running {
        program.stops_cleanly();
    }
    server.program.stops_cleanly();
}

#[test]
fn the_json_of_up_keeps_its_shape() {
    let up = "up -f examples/manifests/shop --until-converged --timeout 100s -o json";
    let mut list: Value = serde_json::from_str(&exits(&mut steadyloop(up), 0)).unwrap();
    let mut facts = Facts::from([format!("it is a {} of {}", list["kind"], list["apiVersion"])]);
    for mut object in list["items"].as_array_mut().unwrap().drain(..) {
        let kind = format!("{} {}", object["apiVersion"], object["kind"]).replace('"', "");
        // Which events there are, and who wrote which field, depend on timing.
        if object["kind"] != "Event" {
            object["metadata"]["managedFields"] = Value::Null;
            add_shape(&mut facts, &kind, &object);
        }
    }
    add_shape(&mut facts, "List", &list);
    assert_kept("up-json.txt", &facts);
}

#[test]
fn the_api_server_serves_every_resource_with_its_verbs() {
    let Server { client, program: _running, .. } =
        &Server::start(&mut steadyloop("up --nodes 0 --controllers="));
    let mut roots = vec!["/api/v1".to_owned()];
    for group in get(client, "/apis").unwrap()["groups"].as_array().unwrap() {
        for version in group["versions"].as_array().unwrap() {
            roots.push(format!("/apis/{}", version["groupVersion"].as_str().unwrap()));
        }
    }
    let mut facts = Facts::new();
    for root in roots {
        for resource in get(client, &root).unwrap()["resources"].as_array().unwrap() {
            let path = format!("{root}/{}", resource["name"].as_str().unwrap());
            for verb in resource["verbs"].as_array().unwrap() {
                assert!(verb != "list" || get(client, &path).is_some(), "cannot list {path}");
                facts.insert(format!("{path} {}", verb.as_str().unwrap()));
            }
        }
    }
    assert_kept("api-routes.txt", &facts);
}
