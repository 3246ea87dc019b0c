//! The files of each sort of project. `cargo xtask new --update` rewrites the operator's YAML.

/// A file's path in the project, and its text.
pub(super) type File = (&'static str, &'static str);

macro_rules! files {
    ($folder:literal: $($path:literal),* $(,)?) => {
        &[
            // `cargo package` leaves out a folder that has a Cargo.toml.
            ("Cargo.toml", include_str!(concat!("../../templates/", $folder, "/Cargo.toml.in"))),
            (".gitignore", include_str!("../../templates/gitignore")),
            (".dockerignore", include_str!("../../templates/gitignore")),
            $(($path, include_str!(concat!("../../templates/", $folder, "/", $path))),)*
        ]
    };
}

pub(super) const OPERATOR: &[File] = files!("operator":
    "Dockerfile",
    "README.md",
    "deploy/1-crd.yaml",
    "deploy/2-rbac.yaml",
    "deploy/3-deployment.yaml",
    "deploy/4-webhooks.yaml",
    "example.yaml",
    "src/controller.rs",
    "src/lib.rs",
    "src/main.rs",
    "src/resource.rs",
    "src/webhooks.rs",
    "tests/operator/deploy.rs",
    "tests/operator/main.rs",
);

pub(super) const SERVICE: &[File] = files!("service":
    "Dockerfile",
    "README.md",
    "src/controller.rs",
    "src/lib.rs",
    "src/local.rs",
    "src/main.rs",
    "tests/service.rs",
);
