//! `cargo xtask package`: the shipped crates, as a new project gets them from packages or from git.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Result;
use crate::process::{cargo, run_to_end, target_folder, workspace_root};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Compile only the new project: do not verify each package, or install the command
    #[arg(long)]
    quick: bool,
    /// The new project's main.rs, which makes the folder homes/ada [default: the README's]
    #[arg(long, value_name = "FILE")]
    program: Option<PathBuf>,
}

pub(crate) fn run(options: &Options) -> Result {
    let program: String = match &options.program {
        Some(file) => {
            fs::read_to_string(file).map_err(|error| format!("{}: {error}", file.display()))?
        }
        None => readme_program()?,
    };
    // Outside the workspace, whose settings must not reach the new project.
    let scratch = tempfile::tempdir()?;
    let scratch: &Path = scratch.path();
    let crates: Vec<String> = shipped_crates()?;
    package(&crates, options.quick, scratch)?;

    let from_packages: PathBuf = scratch.join("packages");
    unpack(&crates, &from_packages)?;
    run_new_project(&from_packages, &format!("{VERSION:?}"), &program)?;

    let from_git: PathBuf = scratch.join("git");
    let url: String = commit_working_tree(&from_git)?;
    run_new_project(&from_git, &format!("{{ git = {url:?} }}"), &program)?;

    if !options.quick {
        let command: PathBuf = from_packages.join(format!("steadyloop-cli-{VERSION}"));
        // Its lock file expects the other packages in a registry. This changes only their entries.
        run_to_end(cargo_in(&command).arg("fetch"))?;
        install_and_run(&command, &["--path", "."])?;
        install_and_run(&from_git, &["--git", &url, "steadyloop-cli"])?;
        test_new_projects(&command, &from_git, &url)?;
    }
    println!("{} packages are in {}", crates.len(), build_folder().join("package").display());
    Ok(())
}

fn readme_program() -> Result<String> {
    let readme: String = fs::read_to_string(workspace_root().join("README.md"))?;
    let code = readme.split("```").nth(1).and_then(|block| block.strip_prefix("rust"));
    Ok(code.ok_or("the README does not start with Rust")?.to_owned())
}

fn shipped_crates() -> Result<Vec<String>> {
    let mut names: Vec<String> = Vec::new();
    for entry in workspace_root().join("crates").read_dir()? {
        names.push(entry?.file_name().to_string_lossy().into_owned());
    }
    names.retain(|name| name.starts_with("steadyloop"));
    Ok(names)
}

fn package(crates: &[String], is_quick: bool, scratch: &Path) -> Result {
    let chosen: Vec<String> = crates.iter().map(|name| format!("--package={name}")).collect();
    // Cargo trusts a package of one version never to change, and would reuse an earlier run's build.
    run_to_end(cargo_in(workspace_root()).args(["clean", "--quiet"]).args(&chosen))?;
    // It would also verify against the sources that it unpacked then, which it caches by this path.
    let new_path: PathBuf = scratch.join("target");
    fs::create_dir_all(build_folder())?;
    std::os::unix::fs::symlink(build_folder(), &new_path)?;
    let mut package: Command = cargo_in(workspace_root());
    package.env("CARGO_TARGET_DIR", new_path);
    package.args(["package", "--locked", "--allow-dirty"]).args(is_quick.then_some("--no-verify"));
    // Only a final program chooses a Kubernetes version, and here the libraries are built alone.
    run_to_end(package.args(&chosen).env("K8S_OPENAPI_ENABLED_VERSION", "1.34"))
}

/// Whatever is built under `folder` then finds these packages as if they were on crates.io.
fn unpack(crates: &[String], folder: &Path) -> Result {
    fs::create_dir_all(folder.join(".cargo"))?;
    let mut config: String = "[patch.crates-io]\n".to_owned();
    for name in crates {
        let package: String = format!("{name}-{VERSION}");
        let archive: PathBuf = build_folder().join(format!("package/{package}.crate"));
        run_to_end(Command::new("tar").current_dir(folder).arg("-xzf").arg(archive))?;
        for file in ["LICENSE-APACHE", "LICENSE-MIT", "README.md"] {
            let packaged: Option<Vec<u8>> = fs::read(folder.join(&package).join(file)).ok();
            if packaged != Some(fs::read(workspace_root().join(file))?) {
                return Err(format!("the package {name} lacks the repository's {file}").into());
            }
        }
        if name != "steadyloop-cli" {
            config += &format!("{name} = {{ path = {package:?} }}\n");
        }
    }
    Ok(fs::write(folder.join(".cargo/config.toml"), config)?)
}

/// Returns the URL of a new repository under `folder`, so that uncommitted changes are tried too.
fn commit_working_tree(folder: &Path) -> Result<String> {
    let repository: PathBuf = folder.join("steadyloop.git");
    run_to_end(Command::new("git").args(["init", "--quiet", "--bare"]).arg(&repository))?;
    for arguments in [&["add", "--all"][..], &["commit", "--quiet", "--message=The working tree"]] {
        let mut git = Command::new("git");
        git.current_dir(workspace_root()).env("GIT_DIR", &repository).env("GIT_WORK_TREE", ".");
        git.env("GIT_CONFIG_GLOBAL", "/dev/null");
        run_to_end(git.args(["-c", "user.name=xtask", "-c", "user.email="]).args(arguments))?;
    }
    Ok(format!("file://{}", repository.display()))
}

fn run_new_project(folder: &Path, dependency: &str, program: &str) -> Result {
    let project: PathBuf = folder.join("first");
    fs::create_dir_all(project.join("src"))?;
    fs::write(project.join("src/main.rs"), program)?;
    let package: &str = r#"package = { name = "first", edition = "2024" }"#;
    let manifest: String = format!("{package}\ndependencies.steadyloop = {dependency}\n");
    fs::write(project.join("Cargo.toml"), manifest)?;
    run_to_end(cargo_in(&project).arg("build"))?;
    // It gives its controller only a moment, which a busy machine may miss.
    for _ in 0..10 {
        run_to_end(Command::new(build_folder().join("debug/first")).env("TMPDIR", &project))?;
        if project.join("homes/ada").is_dir() {
            return Ok(());
        }
    }
    Err("the new project's controller did not make homes/ada".into())
}

fn install_and_run(folder: &Path, source: &[&str]) -> Result {
    let root: PathBuf = folder.join("installed");
    let mut install: Command = cargo_in(folder);
    run_to_end(install.args(["install", "--locked", "--debug", "--root"]).arg(&root).args(source))?;
    let mut command = Command::new(root.join("bin/steadyloop"));
    command.args(["up", "--until-converged", "--timeout=3m", "-f"]);
    run_to_end(command.arg(workspace_root().join("examples/manifests/shop")))
}

/// Each stands alone here, so a feature that only this workspace turns on is missed.
fn test_new_projects(installed_in: &Path, folder: &Path, url: &str) -> Result {
    for (name, flag) in [("backups", None), ("billing", Some("--service"))] {
        let mut new = Command::new(installed_in.join("installed/bin/steadyloop"));
        run_to_end(new.current_dir(folder).args(["new", name, "--git", url]).args(flag))?;
        run_to_end(cargo_in(&folder.join(name)).arg("test"))?;
    }
    Ok(())
}

/// One folder for every build here, so that they share what dependencies they can.
fn build_folder() -> PathBuf {
    target_folder().join("packaged")
}

fn cargo_in(folder: &Path) -> Command {
    let mut cargo: Command = cargo();
    cargo.current_dir(folder).env("CARGO_TARGET_DIR", build_folder());
    cargo.env("CARGO_PROFILE_DEV_DEBUG", "false").env("CARGO_INCREMENTAL", "0");
    cargo
}
