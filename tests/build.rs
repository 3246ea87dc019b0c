//! Extracts the files of `docs/tutorial-operator.md` as a reader would write them, for
//! `tests/it/tutorial.rs`.

use std::path::PathBuf;
use std::{env, fs};

const PAGE: &str = "../docs/tutorial-operator.md";

fn main() {
    println!("cargo::rerun-if-changed={PAGE}");
    let page = fs::read_to_string(PAGE).unwrap().replace("\r\n", "\n");
    let blocks_of = |language: &str| -> Vec<&str> {
        let fenced = page.split("```").skip(1).step_by(2);
        fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
    };
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    let write = |name: &str, text: &str| fs::write(out.join(name), text).unwrap();

    for (language, name) in [("toml", "Cargo.toml.in"), ("yaml", "hello.yaml"), ("text", "report")]
    {
        let [block] = blocks_of(language)[..] else { panic!("{PAGE} needs one {language} block") };
        write(name, block);
    }

    // The last block is the fix, which replaces the first version of `reconcile`.
    let mut blocks = blocks_of("rust");
    let fix = blocks.pop().unwrap();
    // The simulation must fail here, so the harness calls it as a plain function.
    write(
        "with_bug.rs",
        &blocks.join("\n").replace("#[test]\nfn faults_", "pub(super) fn faults_"),
    );
    *blocks.iter_mut().find(|block| block.starts_with("fn reconcile")).unwrap() = fix;
    write("fixed.rs", &blocks.join("\n"));
}
