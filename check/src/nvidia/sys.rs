//! What the recorder uses of the Sanitizer API and of the driver. A struct may stop before the vendor's does.
//!
//! The Sanitizer API's structs change between releases, and a wrong one gives false reports. So one release is
//! accepted, and a test has the C++ compiler hold every declaration here against that release's headers.
#![allow(unsafe_code, non_snake_case, non_camel_case_types)]

use std::ffi::{CStr, c_char, c_void};
use std::path::Path;

/// The start of what `compute-sanitizer --version` gives for that release, and the CUDA version that it is part of.
pub const RELEASE: (&str, &str) = ("2026.4.", "13.5");

/// Any of the vendor's opaque handles.
pub type Handle = usize;
pub type Status = u32;

macro_rules! constants {
    ($($name:ident = $value:literal as $theirs:ident,)*) => {
        $(pub const $name: u32 = $value;)*
        #[cfg(test)]
        const CONSTANTS: &[(&str, u32)] = &[$((stringify!($theirs), $value)),*];
    };
}

constants! {
    DRIVER_API = 1 as SANITIZER_CB_DOMAIN_DRIVER_API,
    RESOURCE = 3 as SANITIZER_CB_DOMAIN_RESOURCE,
    SYNCHRONIZE = 4 as SANITIZER_CB_DOMAIN_SYNCHRONIZE,
    LAUNCH = 5 as SANITIZER_CB_DOMAIN_LAUNCH,
    MEMCPY = 6 as SANITIZER_CB_DOMAIN_MEMCPY,
    MEMSET = 7 as SANITIZER_CB_DOMAIN_MEMSET,
    BATCH_MEMOP = 8 as SANITIZER_CB_DOMAIN_BATCH_MEMOP,
    GRAPHS = 10 as SANITIZER_CB_DOMAIN_GRAPHS,
    EVENTS = 11 as SANITIZER_CB_DOMAIN_EVENTS,
    API_ENTER = 0 as SANITIZER_API_ENTER,
    CONTEXT_CREATING = 2 as SANITIZER_CBID_RESOURCE_CONTEXT_CREATION_STARTING,
    CONTEXT_DESTROYING = 4 as SANITIZER_CBID_RESOURCE_CONTEXT_DESTROY_STARTING,
    STREAM_CREATED = 6 as SANITIZER_CBID_RESOURCE_STREAM_CREATED,
    STREAM_DESTROYING = 7 as SANITIZER_CBID_RESOURCE_STREAM_DESTROY_STARTING,
    MODULE_LOADED = 9 as SANITIZER_CBID_RESOURCE_MODULE_LOADED,
    MODULE_UNLOADING = 10 as SANITIZER_CBID_RESOURCE_MODULE_UNLOAD_STARTING,
    DEVICE_ALLOC = 11 as SANITIZER_CBID_RESOURCE_DEVICE_MEMORY_ALLOC,
    DEVICE_FREE = 12 as SANITIZER_CBID_RESOURCE_DEVICE_MEMORY_FREE,
    HOST_ALLOC = 13 as SANITIZER_CBID_RESOURCE_HOST_MEMORY_ALLOC,
    HOST_FREE = 14 as SANITIZER_CBID_RESOURCE_HOST_MEMORY_FREE,
    ALLOC_ASYNC = 15 as SANITIZER_CBID_RESOURCE_MEMORY_ALLOC_ASYNC,
    FREE_ASYNC = 16 as SANITIZER_CBID_RESOURCE_MEMORY_FREE_ASYNC,
    STREAM_SYNCHRONIZED = 1 as SANITIZER_CBID_SYNCHRONIZE_STREAM_SYNCHRONIZED,
    LAUNCH_BEGIN = 1 as SANITIZER_CBID_LAUNCH_BEGIN,
    LAUNCH_END = 3 as SANITIZER_CBID_LAUNCH_END,
    COPY = 1 as SANITIZER_CBID_MEMCPY_STARTING,
    COPY_IN_BATCH = 2 as SANITIZER_CBID_MEMCPY_BATCH_ITEM_STARTING,
    HOST_TO_HOST = 1 as SANITIZER_MEMCPY_DIRECTION_HOST_TO_HOST,
    HOST_TO_DEVICE = 2 as SANITIZER_MEMCPY_DIRECTION_HOST_TO_DEVICE,
    DEVICE_TO_HOST = 3 as SANITIZER_MEMCPY_DIRECTION_DEVICE_TO_HOST,
    VALUE_WAIT = 2 as SANITIZER_CBID_BATCH_MEMOP_WAIT_BEGIN,
    MODULE_MEMORY = 1 as SANITIZER_MEMORY_FLAG_MODULE,
    GRAPH_CREATED = 2 as SANITIZER_CBID_GRAPHS_GRAPHEXEC_CREATED,
    GRAPH_DESTROYING = 3 as SANITIZER_CBID_GRAPHS_GRAPHEXEC_DESTROYING,
    NODE_BEGIN = 4 as SANITIZER_CBID_GRAPHS_NODE_LAUNCH_BEGIN,
    GRAPH_BEGIN = 6 as SANITIZER_CBID_GRAPHS_LAUNCH_BEGIN,
    GRAPH_END = 7 as SANITIZER_CBID_GRAPHS_LAUNCH_END,
    EVENT_DESTROYED = 2 as SANITIZER_CBID_EVENTS_DESTROYED,
    EVENT_RECORDED = 3 as SANITIZER_CBID_EVENTS_RECORD,
    EVENT_WAITED_FOR = 4 as SANITIZER_CBID_EVENTS_STREAM_WAIT,
    CONTEXT_RECORDED = 6 as SANITIZER_CBID_CTX_RECORD_EVENT,
    GREEN_CONTEXT_RECORDED = 7 as SANITIZER_CBID_GREEN_CTX_RECORD_EVENT,
    CONTEXT_WAITED = 8 as SANITIZER_CBID_CTX_WAIT_EVENT,
    GREEN_CONTEXT_WAITED = 9 as SANITIZER_CBID_GREEN_CTX_WAIT_EVENT,
    GLOBAL_ACCESS = 3 as SANITIZER_INSTRUCTION_GLOBAL_MEMORY_ACCESS,
    ASYNC_COPY = 14 as SANITIZER_INSTRUCTION_MEMCPY_ASYNC,
    BULK_READ = 30 as SANITIZER_INSTRUCTION_BULK_COPY_GLOBAL_TO_SHARED,
    BULK_WRITE = 35 as SANITIZER_INSTRUCTION_BULK_COPY_SHARED_TO_GLOBAL,
    BULK_REDUCTION = 37 as SANITIZER_INSTRUCTION_BULK_REDUCTION_SHARED_TO_GLOBAL,
    TENSOR_LOAD = 43 as SANITIZER_INSTRUCTION_TMA_LOAD,
    FLAG_READ = 1 as SANITIZER_MEMORY_DEVICE_FLAG_READ,
    FLAG_WRITE = 2 as SANITIZER_MEMORY_DEVICE_FLAG_WRITE,
    FLAG_PREFETCH = 8 as SANITIZER_MEMORY_DEVICE_FLAG_PREFETCH,
    FLAG_ATOMIC_WRITE_ONLY = 256 as SANITIZER_MEMORY_DEVICE_FLAG_ATOMIC_WRITE_ONLY,
    NOT_INITIALIZED = 13 as SANITIZER_ERROR_NOT_INITIALIZED,
    NOT_READY = 600 as CUDA_ERROR_NOT_READY,
    DEPENDENT_LAUNCH = 6 as CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
    PROGRAMMATIC_EVENT = 7 as CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT,
    TOO_MANY_SUBSCRIBERS = 10 as SANITIZER_ERROR_MAX_LIMIT_REACHED,
    KERNEL_NODE = 0 as CU_GRAPH_NODE_TYPE_KERNEL,
    COPY_NODE = 1 as CU_GRAPH_NODE_TYPE_MEMCPY,
    FILL_NODE = 2 as CU_GRAPH_NODE_TYPE_MEMSET,
    HOST_NODE = 3 as CU_GRAPH_NODE_TYPE_HOST,
    CHILD_NODE = 4 as CU_GRAPH_NODE_TYPE_GRAPH,
    WAIT_NODE = 6 as CU_GRAPH_NODE_TYPE_WAIT_EVENT,
    RECORD_NODE = 7 as CU_GRAPH_NODE_TYPE_EVENT_RECORD,
    ALLOC_NODE = 10 as CU_GRAPH_NODE_TYPE_MEM_ALLOC,
    FREE_NODE = 11 as CU_GRAPH_NODE_TYPE_MEM_FREE,
    EMPTY_NODE = 5 as CU_GRAPH_NODE_TYPE_EMPTY,
    CONDITIONAL_NODE = 13 as CU_GRAPH_NODE_TYPE_CONDITIONAL,
    NON_BLOCKING = 1 as CU_STREAM_NON_BLOCKING,
    MAJOR = 75 as CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
    MINOR = 76 as CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
    FLOAT16 = 6 as CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
}

/// The handle of the per-thread default stream.
pub const PER_THREAD: Handle = 2;

/// A field whose name starts with `_` only fills space.
macro_rules! layouts {
    ($($name:ident as $theirs:ident { $($field:ident: $type:ty,)* })*) => {
        $(#[derive(Clone, Copy)]
        #[repr(C)]
        pub struct $name { $(pub $field: $type,)* })*
        #[cfg(test)]
        const FIELDS: &[(&str, &str, usize, usize)] =
            &[$($((stringify!($theirs), stringify!($field), std::mem::offset_of!($name, $field), size_of::<$type>()),)*)*];
    };
}

layouts! {
    ApiCall as Sanitizer_CallbackData {
        callbackSite: u32, functionName: *const c_char, functionParams: *const c_void,
        functionReturnValue: *const Status, symbolName: *const c_char, context: Handle,
    }
    Context as Sanitizer_ResourceContextData { context: Handle, greenContext: Handle, device: i32, }
    Stream as Sanitizer_ResourceStreamData { context: Handle, greenContext: Handle, stream: Handle, hStream: Handle, }
    Module as Sanitizer_ResourceModuleData { context: Handle, module: Handle, }
    Memory as Sanitizer_ResourceMemoryData {
        address: u64, size: u64, context: Handle, device: i32, stream: Handle, hStream: Handle, memoryPool: Handle,
        flags: u32,
    }
    Value as Sanitizer_BatchMemopData { context: Handle, stream: Handle, hStream: Handle, address: u64, }
    Synchronized as Sanitizer_SynchronizeData { context: Handle, stream: Handle, hStream: Handle, }
    Launch as Sanitizer_LaunchData {
        context: Handle, stream: Handle, hStream: Handle, module: Handle, function: Handle,
        functionName: *const c_char, _dimensions: [u32; 9], gridId: u64, hLaunch: Handle,
    }
    Transfer as Sanitizer_MemcpyData {
        _ends: [Handle; 6], srcAddress: u64, dstAddress: u64, size: u64, width: u64, height: u64, depth: u64,
        srcPitch: u64, dstPitch: u64, isAsync: u32, direction: u32, apiContext: Handle, apiStream: Handle,
        hApiStream: Handle,
    }
    Fill as Sanitizer_MemsetData {
        context: Handle, stream: Handle, hStream: Handle, address: u64, width: u64, height: u64, pitch: u64,
        elementSize: u32,
    }
    Executable as Sanitizer_GraphExecData { graph: Handle, graphExec: Handle, }
    GraphLaunch as Sanitizer_GraphLaunchData {
        context: Handle, stream: Handle, hStream: Handle, graphExec: Handle, isGraphUpload: u32,
    }
    KernelNode as Sanitizer_GraphNodeLaunchData { graphExec: Handle, launchId: u32, node: Handle, nodeType: u32, launchData: Launch, }
    CopyNode as Sanitizer_GraphNodeLaunchData { _start: [u64; 4], memcpyData: Transfer, }
    FillNode as Sanitizer_GraphNodeLaunchData { _start: [u64; 4], memsetData: Fill, }
    AllocNode as Sanitizer_GraphNodeLaunchData { _start: [u64; 4], memAllocData: Memory, }
    FreeNode as Sanitizer_GraphNodeLaunchData { _start: [u64; 4], memFreeAddress: u64, }
    Event as Sanitizer_EventData { event: Handle, context: Handle, greenCtx: Handle, stream: Handle, hStream: Handle, }
    LaunchCall as cuLaunchKernel_params { f: Handle, _shape: [u64; 4], hStream: Handle, kernelParams: *const *const u8, extra: *const usize, }
    CooperativeCall as cuLaunchCooperativeKernel_params { f: Handle, _shape: [u64; 4], hStream: Handle, kernelParams: *const *const u8, }
    ExtendedCall as cuLaunchKernelEx_params { config: *const LaunchConfig, f: Handle, kernelParams: *const *const u8, extra: *const usize, }
    LaunchConfig as CUlaunchConfig { _shape: [u64; 4], hStream: Handle, attrs: *const LaunchAttribute, numAttrs: u32, }
    LaunchAttribute as CUlaunchAttribute { id: u32, value: [u64; 8], }
    MapCall as cuMemMap_params { ptr: u64, size: u64, offset: u64, handle: u64, }
    GlobalCall as cuModuleGetGlobal_v2_params { dptr: *const u64, bytes: *const u64, }
    CreateCall as cuStreamCreate_params { phStream: *const Handle, Flags: u32, }
    CreateWithPriorityCall as cuStreamCreateWithPriority_params { phStream: *const Handle, flags: u32, }
    KernelParameters as CUDA_KERNEL_NODE_PARAMS_v2 {
        func: Handle, _shape: [u32; 7], kernelParams: *const *const u8, extra: *const usize, kern: Handle, ctx: Handle,
    }
}

pub type Callback = unsafe extern "C" fn(*mut c_void, u32, u32, *const c_void);

/// Declares a library's functions, which all return a status.
macro_rules! library {
    ($library:ident, $listed:ident { $($name:ident($($type:ty),*);)* }) => {
        pub struct $library { $(pub $name: unsafe extern "C" fn($($type),*) -> Status,)* }

        impl $library {
            /// The library stays loaded forever.
            pub fn load(path: &Path) -> Result<Self, String> {
                let describe = |error: libloading::Error| std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
                // SAFETY: it is NVIDIA's library, and each field has the signature of the function of its name.
                unsafe {
                    let library = std::mem::ManuallyDrop::new(libloading::Library::new(path).map_err(describe)?);
                    Ok(Self { $($name: *library.get(stringify!($name)).map_err(describe)?,)* })
                }
            }
        }

        #[cfg(test)]
        const $listed: &[(&str, &[usize])] = &[$((stringify!($name), &[$(size_of::<$type>()),*])),*];
    };
}

library!(Sanitizer, SANITIZER_FUNCTIONS {
    sanitizerSubscribe(*mut Handle, Callback, *mut c_void);
    sanitizerEnableDomain(u32, Handle, u32);
    sanitizerGetResultString(Status, *mut *const c_char);
    sanitizerAddPatches(*const u8, Handle);
    sanitizerPatchInstructions(u32, Handle, *const c_char);
    sanitizerPatchModule(Handle);
    sanitizerUnpatchModule(Handle);
    sanitizerGetFunctionPcAndSize(Handle, *const c_char, *mut u64, *mut u64);
    sanitizerSetLaunchCallbackData(Handle, Handle, Handle, u64);
    sanitizerAlloc(Handle, *mut u64, usize);
    sanitizerAllocHost(Handle, *mut *mut u64, usize);
    sanitizerMemcpyDeviceToHost(*mut u64, u64, usize, Handle);
    sanitizerMemset(u64, i32, usize, Handle);
    sanitizerStreamSynchronize(Handle);
    sanitizerGetStreamHandle(Handle, Handle, *mut Handle);
});

library!(Devices, DEVICE_FUNCTIONS {
    cuInit(u32);
    cuDriverGetVersion(*mut i32);
    cuDeviceGetCount(*mut i32);
    cuDeviceGetAttribute(*mut i32, u32, i32);
});

library!(Driver, DRIVER_FUNCTIONS {
    cuLaunchHostFunc(Handle, unsafe extern "C" fn(*mut c_void), *mut c_void);
    cuStreamGetCaptureInfo_v3(Handle, *mut u32, *mut u64, *mut Handle, *mut *const Handle, *mut *const u64, *mut usize);
    cuFuncGetParamInfo(Handle, usize, *mut usize, *mut usize);
    cuCtxSynchronize();
    cuCtxGetCurrent(*mut Handle);
    cuFuncGetModule(*mut Handle, Handle);
    cuFuncGetName(*mut *const c_char, Handle);
    cuKernelGetFunction(*mut Handle, Handle);
    cuGraphChildGraphNodeGetGraph(Handle, *mut Handle);
    cuGraphGetNodes(Handle, *mut Handle, *mut usize);
    cuGraphNodeGetType(Handle, *mut u32);
    cuGraphNodeGetDependencies_v2(Handle, *mut Handle, *mut u64, *mut usize);
    cuGraphKernelNodeGetParams_v2(Handle, *mut KernelParameters);
    cuGraphEventRecordNodeGetEvent(Handle, *mut Handle);
    cuGraphEventWaitNodeGetEvent(Handle, *mut Handle);
    cuTensorMapEncodeTiled(*mut u64, u32, u32, u64, *const u64, *const u64, *const u32, *const u32, u32, u32, u32, u32);
});

pub const DRIVER_FILE: &str = "libcuda.so.1";

impl Devices {
    /// Such as 90, for compute capability 9.0.
    pub fn architecture(&self, device: i32) -> u32 {
        let attribute = |which| {
            let mut value = 0;
            // SAFETY: `value` is a local.
            unsafe { (self.cuDeviceGetAttribute)(&mut value, which, device) };
            value as u32
        };
        attribute(MAJOR) * 10 + attribute(MINOR)
    }
}

impl Sanitizer {
    pub fn check(&self, status: Status, action: &str) -> Result<(), String> {
        if status == 0 {
            return Ok(());
        }
        let mut name = std::ptr::null();
        // SAFETY: the library leaves it null or points it at a static string.
        let name = unsafe {
            (self.sanitizerGetResultString)(status, &mut name);
            text(name)
        };
        Err(format!("NVIDIA's library could not {action} ({name})"))
    }
}

/// # Safety
/// `text` must be null or a C string that outlives the result.
pub unsafe fn text<'a>(text: *const c_char) -> &'a str {
    // SAFETY: by this function's contract.
    if text.is_null() { "unnamed" } else { unsafe { CStr::from_ptr(text) }.to_str().unwrap_or("unnamed") }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Command, Stdio};

    use super::*;

    const PRELUDE: &str = "
        #include <cstddef>
        #include <initializer_list>
        #include <sanitizer.h>
        #include <generated_cuda_meta.h>
        template <class R, class... A> constexpr bool takes(R (*)(A...), std::initializer_list<size_t> sizes) {
          auto size = sizes.begin();
          return sizeof(R) == 4 && sizes.size() == sizeof...(A) && ((sizeof(A) == *size++) && ...);
        }";

    #[test]
    #[ignore = "needs NVIDIA's headers: scripts/ci/check-vendors runs it"]
    fn every_declaration_agrees_with_nvidias_headers() {
        let mut source = vec![PRELUDE.to_owned()];
        source.extend(CONSTANTS.iter().map(|(name, value)| format!("static_assert({name} == {value});")));
        for (name, field, offset, size) in FIELDS.iter().filter(|(_, field, ..)| !field.starts_with('_')) {
            // Our own structs may be shorter than the vendor's.
            let relation = if field.ends_with("Data") { ">=" } else { "==" };
            source.push(format!("static_assert(offsetof({name}, {field}) == {offset} && sizeof({name}::{field}) {relation} {size});"));
        }
        source.push(format!(
            "static_assert(sizeof(CUDA_KERNEL_NODE_PARAMS_v2) == {});",
            size_of::<KernelParameters>()
        ));
        for (name, sizes) in [SANITIZER_FUNCTIONS, DEVICE_FUNCTIONS, DRIVER_FUNCTIONS].concat() {
            source.push(format!(
                "static_assert(takes({name}, {}));",
                format!("{sizes:?}").replace('[', "{").replace(']', "}")
            ));
        }
        let includes = std::env::var("ONESTREAM_TEST_INCLUDES").unwrap();
        let mut compiler = Command::new("c++");
        compiler
            .args(["-std=c++17", "-fsyntax-only", "-w", "-xc++", "-"])
            .args(includes.split(':').map(|folder| format!("-I{folder}")));
        let mut compiler = compiler.stdin(Stdio::piped()).spawn().unwrap();
        compiler.stdin.take().unwrap().write_all(source.join("\n").as_bytes()).unwrap();
        assert!(compiler.wait().unwrap().success() && source.len() > 150);
    }
}
