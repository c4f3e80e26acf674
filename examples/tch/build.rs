//! tch names no symbol of `libtorch_cuda.so`, so the linker would drop that library, and libtorch would find no GPU.

fn main() {
    println!("cargo::rustc-link-arg=-Wl,--no-as-needed,-ltorch_cuda");
}
