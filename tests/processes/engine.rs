//! Fork, the log, and what a set in queued work leaves behind.

use std::sync::Mutex;

use onestream::{Error, ErrorKind, Result, Stream, frameworks};

use crate::support::*;

fn in_child(body: impl FnOnce() -> Result<()>) {
    // SAFETY: the process has no other thread that matters to the child, which ends with `_exit`.
    unsafe {
        let (child, mut status) = (libc::fork(), -1);
        if child == 0 {
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| body().unwrap()));
            libc::_exit(outcome.is_err().into());
        }
        libc::waitpid(child, &mut status, 0);
        assert_eq!(status, 0);
    }
}

fn use_in_full(device: &str) -> Result<()> {
    let (stream, allocator) = (Stream::new(device)?, onestream::DeviceContext::get(device)?.allocator());
    let (mut buffer, mut host) = (allocator.device_buffer(4)?, allocator.host_buffer(4)?);
    stream.scope(|| onestream::get_current_stream(device)?.fill(&mut buffer, 3))??;
    stream.copy(&buffer, &mut host)?;
    futures_executor::block_on(stream.done())?;
    assert_eq!(*host.read()?, [3; 4]);
    Ok(())
}

struct Log(Mutex<Vec<String>>);

impl log::Log for Log {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        self.0.lock().unwrap().push(format!("{} {}", record.target(), record.args()));
    }

    fn flush(&self) {}
}

cases! {
    fn a_child_is_refused_only_the_backends_that_its_parent_opened() {
        need(cfg!(all(feature = "cuda", feature = "hip")), "needs the features cuda and hip")?;
        Library::open(doubles().join("cuda/libcuda.so"));
        set_variable("ONESTREAM_HIP_LIBRARY", doubles().join("hip/libamdhip64.so"));
        // SAFETY: the default stream lives forever.
        unsafe { frameworks::register("idle", "xpu", |_| Ok(std::ptr::null_mut()), |_, _| Ok(())) }?;
        assert!(!frameworks::detach("absent")?);
        in_child(|| ["cpu", "cuda", "hip"].into_iter().try_for_each(use_in_full));
        use_in_full("cpu").and(use_in_full("hip"))?;
        in_child(|| {
            fails!(Stream::new("hip"), Forked, "spawn");
            assert!(frameworks::detach("idle")?);
            in_child(|| use_in_full("cpu"));
            use_in_full("cpu").and(use_in_full("cuda"))
        });
    }

    fn what_a_drop_must_swallow_is_logged() {
        static LOG: Log = Log(Mutex::new(Vec::new()));
        log::set_logger(&LOG).map(|()| log::set_max_level(log::LevelFilter::Warn)).unwrap();
        let refuse_default = |_, raw: *mut std::ffi::c_void| (!raw.is_null()).then_some(()).ok_or_else(|| Error::new(ErrorKind::Framework, "no way back"));
        // SAFETY: the default stream lives forever.
        unsafe { frameworks::register("stubborn", "cpu", |_| Ok(std::ptr::null_mut()), refuse_default) }?;
        Stream::new("cpu")?.enqueue(quiet_panic)?;
        drop(Stream::new("cpu")?.enter()?);
        let has = |words: &str| LOG.0.lock().unwrap().iter().any(|line| line.starts_with("onestream ") && line.contains(words));
        assert!(has("could not leave a scope: no way back"));
        eventually(|| has("on purpose"));
    }

    fn a_set_in_queued_work_ends_with_that_work() {
        let (stream, other, (send, receive)) = (Stream::new("cpu")?, Stream::new("cpu")?, std::sync::mpsc::channel());
        let (set, first) = (other.clone(), send.clone());
        let current = || onestream::get_current_stream("cpu").unwrap().to_stream();
        let gate = Gate::hold(&stream)?;
        stream.enqueue(move || onestream::set_current_stream(&set).map(|_| first.send(current()).unwrap()).unwrap())?;
        stream.enqueue(move || send.send(current()).unwrap())?;
        drop(gate);
        assert_eq!(Vec::from_iter(receive), [other, onestream::default_stream("cpu")?]);
    }

    fn queued_cpu_work_is_finished_at_exit() {
        if std::env::var_os("ONESTREAM_TEST_EXITS").is_some() {
            static EXITING: std::sync::Barrier = std::sync::Barrier::new(2);
            extern "C" fn open_gate() {
                EXITING.wait();
            }
            let stream = Stream::new("cpu")?;
            stream.enqueue(|| _ = EXITING.wait())?;
            (0..1000).try_for_each(|_| stream.enqueue(|| println!("saved")))?;
            // SAFETY: the handler does not unwind.
            unsafe { libc::atexit(open_gate) };
        } else {
            let output = child("engine::queued_cpu_work_is_finished_at_exit").env("ONESTREAM_TEST_EXITS", "1").output().unwrap();
            assert_eq!(output.stdout, "saved
".repeat(1000).as_bytes());
        }
    }
}
