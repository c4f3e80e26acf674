//! The xpu backend: finding Kunlunxin's runtime, whose stream API is the CUDA runtime's.
#![allow(unsafe_code)]

use std::path::{Path, PathBuf};

use super::library::{Library, path_variable};
use crate::os::libraries;
use crate::sys::{xpu as sys, xpurt};

const USUAL_FOLDERS: [&str; 2] = ["/usr/local/xpu/so", "/usr/local/xre/so"];
const REMEDY: &str = "install XRE 5 or later and add its folder to LD_LIBRARY_PATH, or set ONESTREAM_XPU_LIBRARY to its libcudart. \
    This xpu is Kunlunxin's, as in PaddlePaddle, and not Intel's, as in PyTorch, for which onestream has no backend";

struct Xpu {
    api: sys::Library,
    /// Absent only where the user named a runtime that has none beside it.
    xpurt: Option<xpurt::Library>,
    path: String,
    count: usize,
    calls: HostCalls,
    rules: CaptureRules,
}

fn load(what: &str, file: PathBuf) -> Result<Library> {
    // SAFETY: it is Kunlunxin's library, or one that the user named.
    unsafe { Library::load(what, [file], REMEDY) }
}

/// The file in `folder` whose name starts with `stem`. Paddle's wheel has copies in place of links, so one that is
/// loaded comes first. Otherwise it is the shortest, which is the usual link.
fn file_in(folder: &Path, stem: &str) -> Option<PathBuf> {
    let is_here = |file: &PathBuf| {
        file.canonicalize().is_ok_and(|file| file.parent() == folder.canonicalize().ok().as_deref())
    };
    if let Some(loaded) = libraries::all_loaded(stem).find(is_here) {
        return Some(loaded);
    }
    let files = folder
        .read_dir()
        .ok()?
        .flatten()
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(stem));
    files
        .map(|entry| entry.path())
        .filter(|path| path.exists())
        .min_by_key(|path| (path.as_os_str().len(), path.clone()))
}

/// NVIDIA's runtime has the same name and symbols, so only the one beside libxpurt is taken. A folder that
/// holds both vendors' links is told apart by where libxpurt really is.
fn find_runtime() -> Result<PathBuf> {
    if let Some(named) = path_variable("ONESTREAM_XPU_LIBRARY") {
        return Ok(named);
    }
    let search_path = path_variable("LD_LIBRARY_PATH").unwrap_or_default();
    let of_paddle = libraries::package_folders().into_iter().map(|packages| packages.join("paddle/libs"));
    let folders = of_paddle
        .filter(|folder| folder.exists())
        .chain(std::env::split_paths(&search_path))
        .chain(path_variable("XPU_PATH").map(|root| root.join("so")));
    let folders: Vec<_> = folders
        .chain(USUAL_FOLDERS.map(PathBuf::from))
        .filter(|folder| !folder.as_os_str().is_empty())
        .collect();
    let loaded = || libraries::find_loaded("libxpurt.so");
    let xpurt = loaded()
        .or_else(|| folders.iter().find_map(|folder| file_in(folder, "libxpurt.so")))
        .or_else(|| load("libxpurt", "libxpurt.so".into()).ok().and_then(|_| loaded()));
    let xpurt = xpurt.and_then(|file| file.canonicalize().ok());
    let xpurt = xpurt.ok_or_else(|| {
        Error::unavailable(format!("libxpurt.so is not on the library path or in {folders:?}: {REMEDY}"))
    })?;
    let runtime = xpurt.parent().and_then(|folder| file_in(folder, "libcudart.so"));
    runtime.ok_or_else(|| {
        Error::unavailable(format!("{} has no libcudart.so beside it: {REMEDY}", xpurt.display()))
    })
}

pub(crate) fn open() -> Result<Box<dyn Backend>> {
    let unusable = |cause: libloading::Error| Error::unavailable(cause.to_string());
    let runtime = find_runtime()?;
    // libxpurt first: the runtime needs it, and its folder may not be on the library path.
    let beside = runtime.parent().and_then(|folder| file_in(folder, "libxpurt.so"));
    let xpurt = beside.map(|file| load("libxpurt", file)).transpose()?;
    let library = load("the XPU runtime", runtime)?;
    let path = library.path();
    // SAFETY: the bindings describe these libraries.
    let (api, xpurt) = unsafe {
        (
            sys::Library::from_library(library.handle.into_libloading()),
            xpurt.map(|xpurt| xpurt::Library::from_library(xpurt.handle.into_libloading())),
        )
    };
    let (api, xpurt) = (api.map_err(unusable)?, xpurt.transpose().map_err(unusable)?);
    Ok(Box::new(
        Xpu {
            api,
            xpurt,
            path: path.display().to_string(),
            count: 0,
            calls: HostCalls::default(),
            rules: CaptureRules::AsCuda,
        }
        .start()?,
    ))
}

impl Xpu {
    /// The two libraries each keep a current device, and the vendor's kernels follow libxpurt's.
    fn select(&self, device: c_int) -> Result<()> {
        if let Some(Ok(set_device)) = self.xpurt.as_ref().map(|xpurt| &xpurt.xpu_set_device) {
            // SAFETY: it takes only a number.
            let status = unsafe { set_device(device) };
            if status != 0 {
                let error = Error::new(
                    ErrorKind::Driver,
                    format!("device {device} was refused: check XPU_VISIBLE_DEVICES"),
                );
                return Err(error.with_status(status.into(), "XPU error").during("xpu", "xpu_set_device"));
            }
        }
        call!(self.cudaSetDevice(device))
    }

    fn add_capabilities(&self, _: &mut Capabilities) {}
}

runtime_api! {
    impl Xpu as "xpu", prefix cuda, host memory cudaHostAlloc / cudaFreeHost;

    fn device_name(&self, device: usize) -> Result<String> {
        // The product name is only in a struct whose layout differs between releases.
        Ok(format!("XPU {device}"))
    }
}
