//! What Prometheus and a browser make of the routes.

use std::io::Write;
use std::net::SocketAddr;
use std::process::{Command, Stdio};

use crate::troubled::{get, served};

#[test]
#[ignore = "needs promtool"]
fn prometheus_accepts_the_metrics() {
    served(|address| {
        let mut promtool = Command::new("promtool");
        let mut promtool =
            promtool.args(["check", "metrics"]).stdin(Stdio::piped()).spawn().unwrap();
        let text = get(address, "localhost", "/metrics").1;
        promtool.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
        assert!(text.contains("workqueue_depth") && promtool.wait().unwrap().success());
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
