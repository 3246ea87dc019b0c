//! What Prometheus makes of the routes.

use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::time::Duration;

use steadyloop::{Context, Loop};

use crate::troubled::{get, served};

#[test]
#[ignore = "needs prometheus"]
fn prometheus_scrapes_the_metrics() {
    served(|address| {
        let folder = tempfile::tempdir().unwrap();
        let job = format!(
            "{{job_name: test, scrape_interval: 1s, static_configs: [targets: ['{address}']]}}"
        );
        std::fs::write(folder.path().join("prometheus.yml"), format!("scrape_configs: [{job}]"))
            .unwrap();
        let api = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let mut prometheus = Command::new("prometheus");
        prometheus
            .arg(format!("--web.listen-address={api}"))
            .current_dir(&folder)
            .stderr(Stdio::null());
        let mut prometheus = prometheus.spawn().expect("prometheus is on the PATH");

        // A scrape with any line that does not parse stores nothing.
        let query =
            "/api/v1/query?query=sum(workqueue_retries_total)%2Bsum(leader_election_master_status)";
        let cx = Context::background().with_timeout(Duration::from_secs(90));
        let answer = Loop::every(Duration::from_millis(250)).until(&cx, || {
            TcpStream::connect(api).ok()?;
            Some(get(api, "localhost", query).1).filter(|answer| answer.contains("value"))
        });
        prometheus.kill().unwrap();
        prometheus.wait().unwrap();
        assert!(answer.unwrap().contains(r#","2"]"#));
    });
}
