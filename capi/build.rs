//! Names the shared library, and keeps it loaded: other copies of the crate hold pointers into it.

fn main() {
    println!("cargo::rustc-link-arg=-Wl,-soname,libonestream.so,-z,nodelete");
}
