//! The commands of `docs/tutorial-service.md`, on a real SQLite file.

use std::fs::{self, File};
use std::process::{Child, Command};

use steadyloop_durable_tests::eventually;

const PAGE: &str = include_str!("../../../../docs/tutorial-service.md");

struct KilledOnDrop(Child);

impl Drop for KilledOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn the_service_charges_orders_placed_before_and_after_its_start_as_the_page_shows() {
    let folder = tempfile::tempdir().unwrap();
    let billing = || {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tutorial"));
        command.current_dir(folder.path());
        command
    };
    let place_order = |cents: &str| {
        assert!(PAGE.contains(&format!("cargo run -q -- {cents}")));
        assert!(billing().arg(cents).status().unwrap().success());
    };
    let output = folder.path().join("stdout");
    let expect_line = |index: usize, expected: &str| {
        let line = eventually("the service prints a line", || {
            let text = fs::read_to_string(&output).unwrap();
            Some(text.split_inclusive('\n').nth(index)?.strip_suffix('\n')?.to_owned())
        });
        assert_eq!(line, expected);
        assert!(PAGE.contains(expected));
    };

    place_order("2500");
    let _service = KilledOnDrop(billing().stdout(File::create(&output).unwrap()).spawn().unwrap());
    expect_line(0, "charged 2500 cents for order 1");
    place_order("900");
    expect_line(1, "charged 900 cents for order 2");
}
