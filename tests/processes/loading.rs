//! Finding drivers, and what is said when they are not there.

use std::path::{Path, PathBuf};

use onestream::{Stream, device_count};

use crate::support::*;

fn need_no_driver(soname: &str) -> Outcome {
    // SAFETY: it is a vendor's driver.
    need(unsafe { libloading::Library::new(soname) }.is_err(), "the machine has this driver")
}

fn library_of(backend: &str) -> String {
    onestream::backends().into_iter().find(|(name, _)| name == backend).unwrap().1.unwrap().library
}

/// Runs the calling case again, in a process with this library path. Returns whether this is that process.
fn rerun_with_library_path(case: &str, folders: &[&str]) -> bool {
    if std::env::var_os("ONESTREAM_TEST_RERUN").is_some() {
        return true;
    }
    let path = std::env::join_paths(folders.iter().map(|folder| doubles().join(folder))).unwrap();
    assert!(
        child(case).env("ONESTREAM_TEST_RERUN", "1").env("LD_LIBRARY_PATH", path).status().unwrap().success()
    );
    false
}

/// Copies doubles into a made-up Python environment, and loads one library from it, as importing a module would.
fn site_packages(files: &[(&str, &str)]) -> PathBuf {
    let site =
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(std::process::id().to_string()).join("site-packages");
    for (from, to) in files.iter().chain(&[("torch/libtorch_cuda.so", "some/module.so")]) {
        std::fs::create_dir_all(site.join(to).parent().unwrap()).unwrap();
        std::fs::copy(doubles().join(from), site.join(to)).unwrap();
    }
    Library::open(site.join("some/module.so"));
    site
}

/// The HIP double as a release of ROCm, and a stream of another library's.
fn rocm(version: &str) -> (Library, usize) {
    set_variable("DOUBLE_ROCM_VERSION", version);
    let (hip, mut handle) = (Library::open(doubles().join("hip/libamdhip64.so")), 0_usize);
    hip.ok("hipStreamCreateWithPriority", &[&raw mut handle as usize, 1, 0]);
    (hip, handle)
}

/// Asks about an event while another library captures, in global mode, the stream that it was recorded on.
fn query_during_a_capture_on(version: &str) -> Outcome {
    need(cfg!(feature = "hip"), "needs the feature hip")?;
    let ((hip, handle), mut graph) = (rocm(version), 0_usize);
    // SAFETY: the stream is never destroyed.
    let event = unsafe { Stream::from_raw("hip:0", handle as _) }?.record_event()?;
    hip.ok("hipStreamBeginCapture", &[handle, 0]);
    event.query()?;
    fails!(event.synchronize(), Capturing, "this release of the runtime");
    hip.ok("hipStreamEndCapture", &[handle, &raw mut graph as usize]);
    assert!(hip.count("ruined captures") == 0 && event.query()?);
    Ok(())
}

cases! {
    fn the_real_driver_comes_before_the_toolkits_stub() {
        need(cfg!(feature = "cuda"), "needs the feature cuda")?;
        if rerun_with_library_path("loading::the_real_driver_comes_before_the_toolkits_stub", &["stubs", "driver"]) {
            Stream::new("cuda")?.synchronize()?;
            assert!(Library::open("libcuda.so.1").has("double_count"));
        }
    }

    fn a_stub_alone_is_named() {
        need(cfg!(feature = "cuda"), "needs the feature cuda").and(need_no_driver("libcuda.so.1"))?;
        if rerun_with_library_path("loading::a_stub_alone_is_named", &["stubs"]) {
            fails!(Stream::new("cuda"), Unavailable, "stub");
        }
    }

    fn hip_takes_the_runtime_that_pytorch_will_load() {
        need(cfg!(feature = "hip"), "needs the feature hip")?;
        set_variable("ROCM_PATH", doubles().join("rocm"));
        let site = site_packages(&[("hip/libamdhip64.so", "_rocm_sdk_core/lib/libamdhip64.so.7")]);
        assert_eq!(Path::new(&library_of("hip")), site.join("_rocm_sdk_core/lib/libamdhip64.so.7"));
    }

    fn xpu_takes_the_copies_that_paddle_has_loaded() {
        need(cfg!(feature = "xpu"), "needs the feature xpu")?;
        let names = ["libxpurt.so", "libxpurt.so.2", "libcudart.so", "libcudart.so.11"];
        let copies = names.map(|name| (format!("xpu/{}.so", name.split('.').next().unwrap()), format!("paddle/libs/{name}")));
        let site = site_packages(&copies.each_ref().map(|(from, to)| (&**from, &**to)));
        let [_, runtime] = [1, 3].map(|index| Library::open(site.join(&copies[index].1)));
        Stream::new("xpu")?;
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        assert!(runtime.count("streams made") > 0 && !maps.contains("libcudart.so\n") && !maps.contains("libxpurt.so\n"));
    }

    fn rocm_5_keeps_its_capture() { query_during_a_capture_on("50700000")? }

    fn rocm_6_2_keeps_its_capture() { query_during_a_capture_on("60200000")? }

    fn a_query_leaves_no_error_behind_on_rocm_6() {
        need(cfg!(feature = "hip"), "needs the feature hip")?;
        let (hip, stream) = (rocm("60400000").0, Stream::new("hip")?);
        let _gate = Gate::hold(&stream)?;
        assert!(!stream.query()? && hip.call("hipPeekAtLastError", &[]) as i32 == 0);
    }

    fn a_query_keeps_another_librarys_error_on_rocm_7() {
        need(cfg!(feature = "hip"), "needs the feature hip")?;
        let (hip, stream) = (rocm("70000000").0, Stream::new("hip")?);
        let (_gate, status) = (Gate::hold(&stream)?, hip.call("hipMalloc", &[0, 1 << 40]) as i32);
        assert!(!stream.query()? && status != 0 && hip.call("hipPeekAtLastError", &[]) as i32 == status);
    }

    fn native_is_the_first_enabled_backend() {
        let ladder = [("custom", cfg!(feature = "custom-device")), ("cuda", cfg!(feature = "cuda")), ("hip", cfg!(feature = "hip")), ("xpu", cfg!(feature = "xpu"))];
        assert_eq!(onestream::native::NAME, ladder.iter().find(|(_, enabled)| *enabled).map_or("cpu", |(name, _)| name));
        for (name, _) in ladder.iter().filter(|(_, enabled)| !enabled) {
            fails!(Stream::new(*name), Unavailable, format!("feature `{}`", name.replace("custom", "custom-device")));
        }
    }

    fn a_missing_cuda_driver_is_an_error_and_no_fallback() {
        need(cfg!(feature = "cuda"), "needs the feature cuda").and(need_no_driver("libcuda.so.1"))?;
        fails!(Stream::new("cuda"), Unavailable, "libcuda.so.1", "LD_LIBRARY_PATH");
        set_variable("DOUBLE_NO_DEVICE", "1");
        Library::open(doubles().join("cuda/libcuda.so"));
        assert_eq!(fails!(Stream::new("cuda"), Unavailable, "CUDA_VISIBLE_DEVICES").code(), Some(100));
    }

    fn a_cuda_driver_that_lacks_a_symbol_is_an_error() {
        need(cfg!(feature = "cuda"), "needs the feature cuda")?;
        Library::open(doubles().join("broken/empty/libcuda.so"));
        fails!(Stream::new("cuda"), Unavailable, "no cuInit");
    }

    fn hip_prefers_the_loaded_runtime_and_works_on_an_old_one() {
        need(cfg!(feature = "hip"), "needs the feature hip")?;
        let old = Library::open(doubles().join("hip5/libamdhip64.so.5"));
        set_variable("ROCM_PATH", doubles().join("rocm"));
        assert!(library_of("hip").ends_with("hip5/libamdhip64.so.5") && !old.has("hipLaunchHostFunc"));
        let stream = Stream::new("hip:1")?;
        stream.enqueue(quiet_panic)?;
        fails!(stream.synchronize(), WorkFailed);
        // SAFETY: `stream` outlives the result.
        assert_eq!(unsafe { Stream::from_raw("hip:1", stream.raw()) }?, stream);
    }

    fn hip_looks_in_rocm_path_and_reports_a_wrong_file() {
        need(cfg!(feature = "hip"), "needs the feature hip")?;
        set_variable("ONESTREAM_HIP_LIBRARY", "/nonesuch.so");
        fails!(device_count("hip"), Unavailable, "/nonesuch.so", "ROCM_PATH");
        set_variable("ONESTREAM_HIP_LIBRARY", doubles().join("xpu/libxpurt.so"));
        fails!(device_count("hip"), Unavailable, "hipGetDeviceCount");
        set_variable("ONESTREAM_HIP_LIBRARY", "");
        set_variable("ROCM_PATH", doubles().join("rocm"));
        assert!(library_of("hip").ends_with("rocm/lib/libamdhip64.so"));
    }

    fn amds_real_runtime_loads_and_finds_no_device() {
        let file = std::env::var_os("ONESTREAM_TEST_AMD_RUNTIME").filter(|_| cfg!(feature = "hip"));
        set_variable("ONESTREAM_HIP_LIBRARY", file.ok_or(Stop::Skip("needs hip and ONESTREAM_TEST_AMD_RUNTIME"))?);
        fails!(Stream::new("hip"), Unavailable, "found no device", "hipErrorNoDevice");
    }

    fn xpu_takes_only_the_runtime_beside_libxpurt() {
        need(cfg!(feature = "xpu"), "needs the feature xpu")?;
        let other_vendors = doubles().join("broken/empty");
        Library::open(other_vendors.join("libcudart.so"));
        set_variable("LD_LIBRARY_PATH", &other_vendors);
        fails!(device_count("xpu"), Unavailable, "libxpurt.so", "ONESTREAM_XPU_LIBRARY", "not Intel's");
        set_variable("LD_LIBRARY_PATH", std::env::join_paths([other_vendors, doubles().join("xpu")]).unwrap());
        assert!(library_of("xpu").ends_with("xpu/libcudart.so"));
        let (_scope, mut selected) = (Stream::new("xpu:1")?.enter()?, 0_i32);
        Library::open(doubles().join("xpu/libxpurt.so")).ok("xpu_current_device", &[&raw mut selected as usize]);
        assert_eq!(selected, 1);
    }
}
