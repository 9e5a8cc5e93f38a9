//! Builds and links the folder that `onnxsmith export --to c --name digits -o digits` wrote.

use std::path::Path;
use std::process::Command;

fn main() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("digits");
    let status = Command::new("make").arg("-C").arg(&folder).arg("libdigits.a").status();
    assert!(status.is_ok_and(|status| status.success()), "cannot build {}", folder.display());
    println!("cargo:rustc-link-search=native={}", folder.display());
    println!("cargo:rustc-link-lib=static=digits");
    println!("cargo:rerun-if-changed=digits/model.h");
}
