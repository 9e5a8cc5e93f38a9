//! Exports `model.onnx` for Cargo's target, and compiles its C. `src/main.rs` includes its Rust.

use std::error::Error;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=model.onnx");
    let folder = Path::new(&env::var("OUT_DIR")?).join("digits");
    let cpu = match env::var("CARGO_CFG_TARGET_ARCH")?.as_str() {
        "x86_64" => "x86-64-v3",
        "aarch64" => "aarch64",
        _ => "generic",
    };
    let status = Command::new("onnxsmith")
        .args(["export", "model.onnx", "--to", "rust", "--name", "digits", "--cpu", cpu, "-o"])
        .arg(&folder)
        .status()
        .map_err(|cause| format!("cannot run onnxsmith: {cause}"))?;
    if !status.success() {
        return Err("onnxsmith could not export model.onnx".into());
    }

    let (mut build, sources) = (cc::Build::new(), folder.join("model_src"));
    for flag in fs::read_to_string(sources.join("compile_flags.txt"))?.lines() {
        build.flag(flag);
    }
    for entry in fs::read_dir(sources)? {
        let path = entry?.path();
        if path.extension().is_some_and(|suffix| suffix == "c") {
            build.file(path);
        }
    }
    build.debug(false).compile("digits");
    Ok(())
}
