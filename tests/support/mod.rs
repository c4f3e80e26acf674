//! What the test programs share: the runner, the doubles, and gates.
#![allow(unsafe_code, dead_code, unused_macros)]

use std::ffi::{CString, c_char};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

use libtest_mimic::{Arguments, Completion, Trial};

/// Only a test that is failing waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);
const SKIPPED: i32 = 77;

static DOUBLES: OnceLock<PathBuf> = OnceLock::new();

pub enum Stop {
    Skip(&'static str),
    Fail(onestream::Error),
}

impl From<onestream::Error> for Stop {
    fn from(error: onestream::Error) -> Self {
        Self::Fail(error)
    }
}

pub type Outcome<T = ()> = Result<T, Stop>;

pub fn need(condition: bool, reason: &'static str) -> Outcome {
    if condition { Ok(()) } else { Err(Stop::Skip(reason)) }
}

/// Checks an error's kind, and that its text has each of some words.
macro_rules! fails {
    ($result:expr, $kind:ident $(, $word:expr)*) => {{
        let error = $result.map(drop).expect_err(stringify!($result));
        assert_eq!(error.kind(), onestream::ErrorKind::$kind, "{error}");
        $(assert!(error.to_string().contains(&$word.to_string()), "{error} lacks {}", $word);)*
        error
    }};
}

pub struct Case {
    pub name: String,
    /// It runs in a process of its own, which must end with status 0 and no output.
    pub alone: bool,
    pub body: Box<dyn Fn() -> Outcome + Send + Sync>,
}

pub fn child(name: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .env("ONESTREAM_TEST_CHILD", name)
        .envs(DOUBLES.get().map(|built| ("ONESTREAM_TEST_DOUBLES", built)));
    command
}

/// Runs the cases one at a time, since they share the process's streams, and each on a fresh thread.
pub fn run(cases: Vec<Case>) {
    if let Ok(name) = std::env::var("ONESTREAM_TEST_CHILD") {
        #[cfg(unix)]
        // SAFETY: no precondition. It ends a child that hangs.
        unsafe {
            libc::alarm(200)
        };
        return match (cases.iter().find(|case| case.name == name).unwrap().body)() {
            Ok(()) => {}
            Err(Stop::Fail(error)) => panic!("{error:?}"),
            Err(Stop::Skip(reason)) => {
                print!("{reason}");
                std::process::exit(SKIPPED)
            }
        };
    }
    let trials = cases.into_iter().map(|case| {
        Trial::ignorable_test(case.name.clone(), move || {
            if case.alone {
                let Output { status, stdout, stderr } = child(&case.name).output()?;
                let text = String::from_utf8_lossy(&[stdout, stderr].concat()).into_owned();
                return match status.code() {
                    Some(0) if text.is_empty() => Ok(Completion::Completed),
                    Some(SKIPPED) => Ok(Completion::ignored_with(text)),
                    _ => Err(format!("{status}: {text}").into()),
                };
            }
            match std::thread::spawn(case.body).join().map_err(|_| "panicked")? {
                Ok(()) => Ok(Completion::Completed),
                Err(Stop::Skip(reason)) => Ok(Completion::ignored_with(reason)),
                Err(Stop::Fail(error)) => Err(format!("{error:?}").into()),
            }
        })
    });
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, trials.collect()).exit();
}

/// In a case's own process, where any output is a failure, this drops what `body` prints, such as a banner.
#[cfg(unix)]
pub fn without_output<T>(body: impl FnOnce() -> T) -> T {
    if std::env::var_os("ONESTREAM_TEST_CHILD").is_none() {
        return body();
    }
    // SAFETY: it only moves the two descriptors, and puts them back.
    unsafe {
        let (null, saved) = (libc::open(c"/dev/null".as_ptr(), libc::O_WRONLY), [libc::dup(1), libc::dup(2)]);
        let point_at = |[out, err]: [i32; 2]| {
            (libc::fflush(std::ptr::null_mut()), libc::dup2(out, 1), libc::dup2(err, 2))
        };
        point_at([null, null]);
        let result = body();
        point_at(saved);
        result
    }
}

/// Panics without the hook, which would print.
pub fn quiet_panic() {
    std::panic::resume_unwind(Box::new("on purpose"));
}

/// Call it only while the process has one thread.
pub fn set_variable(name: &str, value: impl AsRef<std::ffi::OsStr>) {
    // SAFETY: no other thread reads the environment yet.
    unsafe { std::env::set_var(name, value) };
}

/// The folder of the doubles, which are built if need be.
pub fn doubles() -> &'static Path {
    DOUBLES.get_or_init(|| {
        std::env::var_os("ONESTREAM_TEST_DOUBLES").map(PathBuf::from).unwrap_or_else(|| {
            let root = Path::new(env!("CARGO_MANIFEST_DIR"));
            let mut make = Command::new("flock");
            let status =
                make.args([".", "make", "-s", "-j2"]).current_dir(root.join("tests/doubles")).status();
            assert!(status.is_ok_and(|status| status.success()), "the doubles need make and a C++ compiler");
            root.join("target/doubles")
        })
    })
}

/// A loaded library, for calls that go around onestream.
#[derive(Clone, Copy)]
pub struct Library(&'static libloading::Library);

impl Library {
    pub fn open(path: impl AsRef<Path>) -> Self {
        // SAFETY: tests open only doubles and drivers.
        Self(Box::leak(Box::new(unsafe { libloading::Library::new(path.as_ref()) }.unwrap())))
    }

    pub fn has(&self, name: &str) -> bool {
        // SAFETY: the address is not used.
        unsafe { self.0.get::<*const u8>(name) }.is_ok()
    }

    /// Calls a function whose arguments are all integers or pointers.
    pub fn call(&self, name: &str, arguments: &[usize]) -> i64 {
        type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> i64;
        let [a, b, c, d, e, f] = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
        // SAFETY: such arguments pass in registers, where a function ignores those that it does not take.
        unsafe { self.0.get::<Function>(name).unwrap()(a, b, c, d, e, f) }
    }

    #[track_caller]
    pub fn ok(&self, name: &str, arguments: &[usize]) {
        assert_eq!(self.call(name, arguments) as i32, 0, "{name}");
    }

    /// Whether `address` lies in this library, which must be a libonestream.
    #[cfg(unix)]
    pub fn holds(&self, address: *const std::ffi::c_void) -> bool {
        let base_of = |address| {
            let mut info = std::mem::MaybeUninit::<libc::Dl_info>::zeroed();
            // SAFETY: `info` is a local, for which all zeros is a valid value.
            unsafe { (libc::dladdr(address, info.as_mut_ptr()), info.assume_init().dli_fbase).1 }
        };
        // SAFETY: the address is not followed.
        base_of(address) == base_of(*unsafe { self.0.get("onestream_table") }.unwrap())
    }

    pub fn count(&self, name: &str) -> i64 {
        let name = CString::new(name).unwrap();
        self.call("double_count", &[name.as_ptr().cast::<c_char>() as usize])
    }
}

/// Holds a stream until it is dropped.
pub struct Gate {
    _open: mpsc::Sender<()>,
    gave_up: Arc<OnceLock<()>>,
}

impl Gate {
    pub fn hold(stream: &onestream::Stream) -> onestream::Result<Self> {
        let (open, opened) = mpsc::channel();
        let gave_up = Arc::new(OnceLock::new());
        let note = gave_up.clone();
        stream.enqueue(move || {
            if opened.recv_timeout(PATIENCE) == Err(mpsc::RecvTimeoutError::Timeout) {
                note.get_or_init(|| ());
            }
        })?;
        Ok(Self { _open: open, gave_up })
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        assert!(
            self.gave_up.get().is_none() || std::thread::panicking(),
            "the host waited for a held stream"
        );
    }
}

/// For what a helper thread does in its own time.
#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "it never happened");
        std::thread::sleep(Duration::from_millis(1));
    }
}

pub fn on_thread<T: Send>(body: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(body).join().unwrap())
}

pub fn need_linux() -> Outcome {
    need(cfg!(target_os = "linux"), "needs Linux")
}

pub fn threads_named(prefix: &str) -> usize {
    let names = std::fs::read_dir("/proc/self/task")
        .unwrap()
        .flatten()
        .flat_map(|task| std::fs::read_to_string(task.path().join("comm")));
    names.filter(|name| name.starts_with(prefix)).count()
}
