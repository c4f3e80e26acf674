//! Finding drivers, and what is said when they are not there.

use onestream::{Stream, device_count};

use crate::support::*;

fn need_no_driver(soname: &str) -> Outcome {
    // SAFETY: it is a vendor's driver.
    need(unsafe { libloading::Library::new(soname) }.is_err(), "the machine has this driver")
}

fn library_of(backend: &str) -> String {
    onestream::backends().into_iter().find(|(name, _)| name == backend).unwrap().1.unwrap().library
}

cases! {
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
        fails!(device_count("xpu"), Unavailable, "libxpurt.so", "ONESTREAM_XPU_LIBRARY");
        set_variable("LD_LIBRARY_PATH", std::env::join_paths([other_vendors, doubles().join("xpu")]).unwrap());
        assert!(library_of("xpu").ends_with("xpu/libcudart.so"));
        let (_scope, mut selected) = (Stream::new("xpu:1")?.enter()?, 0_i32);
        Library::open(doubles().join("xpu/libxpurt.so")).ok("xpu_current_device", &[&raw mut selected as usize]);
        assert_eq!(selected, 1);
    }
}
