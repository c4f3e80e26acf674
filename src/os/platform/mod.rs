//! What differs between Linux, macOS and Windows. Each system's file gives the same functions:
//!
//! | Function | What it does |
//! | --- | --- |
//! | `loaded` | Lists the program and its libraries, in load order |
//! | `load`, `reopen`, `close` | Count a reference to a library: by loading it, or only if it is loaded; and give one up |
//! | `symbol` | Gives the address of a name in a library, or 0 |
//! | `file_of` | Names the loaded file that holds an address |
//! | `path_from_bytes` | Undoes `OsString::into_encoded_bytes` |
//! | `words` | Lists the files that have a copy of this crate, in load order, each with the address of its shared word |
//! | `on_thread_end` | Has a function run when this thread ends, while its thread-locals can still be reached |
//! | `around_fork` | Registers the handlers for before a fork, for the parent and for the child |
//! | `is_mapped` | Says whether an address lies in any mapping of the process |
//! | `processor_name`, `memory` | Describe the host: its total and its available bytes |

cfg_if::cfg_if! {
    if #[cfg(target_os = "linux")] {
        mod linux;
        mod unix;
        pub(crate) use {linux::*, unix::*};
    } else if #[cfg(target_os = "macos")] {
        mod macos;
        mod unix;
        pub(crate) use {macos::*, unix::*};
    } else if #[cfg(windows)] {
        mod windows;
        pub(crate) use windows::*;
    } else {
        compile_error!("onestream supports Linux, macOS and Windows");
    }
}
