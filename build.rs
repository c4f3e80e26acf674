//! Chooses the FFI bindings: the committed ones, or with the feature `bindgen` fresh ones.

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "bindgen")]
    let folder = fresh::generate()?;
    #[cfg(not(feature = "bindgen"))]
    let folder = "generated";
    println!("cargo::rustc-env=ONESTREAM_BINDINGS={folder}");
    Ok(())
}

#[cfg(feature = "bindgen")]
mod fresh {
    use std::error::Error;
    use std::path::{Path, PathBuf};
    use std::{env, fs};

    /// A header in src/sys, and the vendor's header that replaces it where an SDK is installed.
    struct Unit {
        name: &'static str,
        root_variable: &'static str,
        usual_roots: &'static [&'static str],
        header: &'static str,
    }

    const UNITS: [Unit; 4] = [
        Unit {
            name: "hip",
            root_variable: "ROCM_PATH",
            usual_roots: &["/opt/rocm", "/usr"],
            header: "hip/hip_runtime_api.h",
        },
        Unit {
            name: "xpu",
            root_variable: "XPU_PATH",
            usual_roots: &XPU_ROOTS,
            header: "cuda_runtime_api.h",
        },
        Unit { name: "xpurt", root_variable: "XPU_PATH", usual_roots: &XPU_ROOTS, header: "xpu/runtime.h" },
        Unit {
            name: "plugin",
            root_variable: "PADDLE_PATH",
            usual_roots: &[],
            header: "paddle/phi/backends/device_ext.h",
        },
    ];
    const XPU_ROOTS: [&str; 2] = ["/usr/local/xpu", "/usr/local/xre"];

    fn variable(name: &str) -> Option<PathBuf> {
        println!("cargo::rerun-if-env-changed={name}");
        env::var_os(name).map(PathBuf::from)
    }

    /// Returns the folder that it wrote to.
    pub fn generate() -> Result<String, Box<dyn Error>> {
        // scripts/bindings sets this, to regenerate from our own headers whatever is installed.
        let export = variable("ONESTREAM_EXPORT_BINDINGS");
        let folder = export.clone().map_or_else(|| env::var("OUT_DIR").map(PathBuf::from), Ok)?;
        for unit in &UNITS {
            let roots = variable(unit.root_variable)
                .map_or_else(|| unit.usual_roots.iter().map(PathBuf::from).collect(), |root| vec![root]);
            let sdk = roots
                .iter()
                .map(|root| root.join("include"))
                .find(|include| export.is_none() && include.join(unit.header).exists());
            builder(unit, sdk.as_deref())?
                .generate()?
                .write_to_file(folder.join(format!("{}.rs", unit.name)))?;
        }
        Ok(folder.display().to_string())
    }

    fn builder(unit: &Unit, sdk: Option<&Path>) -> Result<bindgen::Builder, Box<dyn Error>> {
        let own = format!("src/sys/{}.h", unit.name);
        println!("cargo::rerun-if-changed={own}");
        // From a vendor's header, only what ours names.
        let text = fs::read_to_string(&own)?;
        let prefixes = ["hip", "cuda", "xpu_", "C_", "CustomRuntime", "InitPlugin"];
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let names: Vec<_> =
            words.filter(|word| prefixes.iter().any(|prefix| word.starts_with(prefix))).collect();
        let mut builder = bindgen::builder()
            .allowlist_item(names.join("|"))
            .dynamic_library_name("Library")
            .dynamic_link_require_all(false)
            .prepend_enum_name(false)
            .generate_comments(false)
            .opaque_type("std::.*")
            .formatter(bindgen::Formatter::Prettyplease)
            .rust_target("1.82".parse()?)
            .rust_edition(bindgen::RustEdition::Edition2021);
        // A libclang without its own headers finds stddef.h among the C compiler's.
        if let Ok(found) = std::process::Command::new("cc").arg("-print-file-name=include").output() {
            builder = builder.clang_args(["-idirafter", String::from_utf8_lossy(&found.stdout).trim()]);
        }
        let Some(include) = sdk else { return Ok(builder.header(own)) };
        Ok(builder
            .header(include.join(unit.header).to_string_lossy())
            .clang_args([format!("-I{}", include.display()), "-D__HIP_PLATFORM_AMD__".to_owned()])
            // Older HIP headers lack functions that newer runtimes have, so ours are declared as well.
            .headers((unit.name == "hip").then_some(own))
            .clang_arg("-DONESTREAM_VENDOR_TYPES")
            .clang_arg(if unit.name == "plugin" { "-xc++" } else { "-xc" }))
    }
}
