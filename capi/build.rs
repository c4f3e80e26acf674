//! Names the shared library, and keeps it loaded: other copies of the crate hold pointers into it.

fn main() {
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        // The number is that of the ABI, which only grows, and so does not follow the release.
        println!("cargo::rustc-link-arg=-Wl,-soname,libonestream.so.1,-z,nodelete");
    }
}
