//! Sets `Py_GIL_DISABLED` when the package is built for free-threaded Python.

fn main() {
    pyo3_build_config::use_pyo3_cfgs();
}
