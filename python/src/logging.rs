//! Passes the `log` facade's records to the `onestream` logger of Python's `logging`.

use crate::calls::call_python;
use crate::main_thread;

struct ToPython;

impl log::Log for ToPython {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    /// Any thread may log, also one that must never wait for the GIL. So the main thread passes the text on.
    fn log(&self, record: &log::Record) {
        let text = record.args().to_string();
        main_thread::soon(move |py| call_python(py, "_errors", "log", (text,)).map(drop));
    }

    fn flush(&self) {}
}

pub fn start() {
    if log::set_logger(&ToPython).is_ok() {
        log::set_max_level(log::LevelFilter::Warn);
    }
}
