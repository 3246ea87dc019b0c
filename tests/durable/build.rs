//! Assembles the program of `docs/tutorial-service.md` as a reader would, before and after its fix.

use std::path::PathBuf;
use std::{env, fs};

const PAGE: &str = "../../docs/tutorial-service.md";

fn main() {
    println!("cargo::rerun-if-changed={PAGE}");
    let page = fs::read_to_string(PAGE).unwrap().replace("\r\n", "\n");
    let program = code_blocks(&page, "rust").join("\n");

    // The page's own test must fail, and with the report that the page shows.
    let [report] = code_blocks(&page, "text")[..] else { panic!("{PAGE} must show one report") };
    let must_fail = format!("#[test] #[should_panic(expected = {report:?})]");
    let with_bug = replace_once(&program, "#[test]", &must_fail);

    let [fix] = code_blocks(&page, "diff")[..] else { panic!("{PAGE} must show one fix") };
    let fixed = replace_once(&program, &marked_lines(fix, '-'), &marked_lines(fix, '+'));

    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    fs::write(out.join("tutorial_with_bug.rs"), with_bug).unwrap();
    fs::write(out.join("tutorial_fixed.rs"), fixed).unwrap();
}

fn code_blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let blocks = page.split("```").skip(1).step_by(2);
    blocks
        .filter_map(|block| block.strip_prefix(language)?.split_once('\n'))
        .map(|(_, code)| code)
        .collect()
}

fn marked_lines(diff: &str, mark: char) -> String {
    diff.split_inclusive('\n').filter_map(|line| line.strip_prefix(mark)).collect()
}

fn replace_once(program: &str, old: &str, new: &str) -> String {
    assert_eq!(program.matches(old).count(), 1, "the program in {PAGE} must have {old:?} once");
    program.replace(old, new)
}
