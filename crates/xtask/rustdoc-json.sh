#!/bin/sh
# rustdoc with its unstable JSON output unlocked. Set for all of cargo, this variable would run
# build scripts again, and so rebuild every dependency.
RUSTC_BOOTSTRAP=1 exec rustdoc "$@"
