# steadyloop must come from a git URL, or from a path inside this folder.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release && mkdir /data

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /source/target/release/project-name /usr/local/bin/project-name
COPY --from=build --chown=65532:65532 /data /data
USER 65532:65532
WORKDIR /
ENTRYPOINT ["/usr/local/bin/project-name"]
