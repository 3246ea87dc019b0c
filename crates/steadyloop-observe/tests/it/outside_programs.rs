//! What Prometheus and a browser make of the routes.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::time::Duration;

use steadyloop::{Context, Loop};
use steadyloop_observe::Observe;

use crate::broken_parts::with_broken_parts;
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

/// The page's elements, as HTML, once its script has run.
fn rendered(address: SocketAddr, fragment: &str) -> String {
    let profile = tempfile::tempdir().unwrap();
    let is_root = Command::new("id").arg("-u").output().is_ok_and(|id| id.stdout == b"0\n");
    let output = Command::new("chromium")
        .args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"])
        .args(["--disable-background-networking", "--disable-component-update"])
        .arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
        .args(is_root.then_some("--no-sandbox"))
        .arg(format!("--user-data-dir={}", profile.path().display()))
        .args(["--virtual-time-budget=500", "--dump-dom", &format!("http://{address}/#{fragment}")])
        .output()
        .expect("chromium is on the PATH");
    let page = String::from_utf8(output.stdout).unwrap();
    page.split("<style>").next().unwrap().to_owned()
}

#[test]
#[ignore = "needs chromium"]
fn the_page_shows_troubles_first_as_text_and_a_search_leads_to_a_timeline() {
    served(|address| {
        let page = rendered(address, "");
        let position =
            |text: &str| page.find(text).unwrap_or_else(|| panic!("no {text} in {page}"));
        let order =
            [">failing<", ">stuck<", ">hot loop<", "led by this replica", "<path"].map(position);
        assert!(order.is_sorted(), "{order:?}");
        position(">&lt;img src=x onerror=alert(1)&gt;</a>");
        position("&lt;/script&gt;&lt;b&gt;secret&lt;/b&gt;");
        assert!(!page.contains("<img") && !page.contains("Timeline"));

        let searched = rendered(address, "hot");
        assert!(searched.contains("Timeline") && searched.contains("its own write to rows"));
        assert!(!searched.contains("secret"));
    });
}

#[test]
#[ignore = "needs chromium"]
fn the_page_names_broken_parts() {
    let observe = Observe::new().listen("127.0.0.1:0").unwrap();
    let address = observe.address().unwrap();
    with_broken_parts(observe, |_| {
        let page = rendered(address, "");
        for text in [">stuck source<", ">silent<", ">failing task<", ">stuck lock<", ">observer-0<"]
        {
            assert!(page.contains(text), "no {text} in {page}");
        }
        assert!(page.contains("&lt;b&gt;secret") && !page.contains("<b>secret"));
    });
}
