//! Loading plugins.

use std::path::PathBuf;

use onestream::custom::{self, Stream};

use crate::support::*;

struct Folder(PathBuf);

impl Folder {
    fn new() -> Self {
        let path = std::env::temp_dir().join(format!("onestream-test-{}", std::process::id()));
        std::fs::create_dir_all(&path).unwrap();
        Self(path)
    }

    /// A copy of the plugin double, which takes its type and its faults from its name.
    fn plugin(&self, name: &str) -> PathBuf {
        std::fs::copy(doubles().join("plugins/full.so"), self.0.join(name)).unwrap();
        self.0.join(name)
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        std::fs::remove_dir_all(&self.0).unwrap();
    }
}

cases! {
    fn each_bad_file_is_named_with_its_cause() {
        let folder = Folder::new();
        std::fs::write(folder.0.join("text.so"), "no library").unwrap();
        std::fs::write(folder.0.join("cut.so"), &std::fs::read(doubles().join("plugins/full.so")).unwrap()[..9000]).unwrap();
        custom::load(folder.plugin("twice.so"))?;
        for (file, cause) in [
            (folder.0.join("absent.so"), "No such file"),
            (folder.0.join("text.so"), "shared library"),
            (doubles().join("xpu/libxpurt.so"), "no InitPlugin"),
            (doubles().join("broken/unresolved.so"), "unresolved symbols"),
            (folder.plugin("incomplete.so"), "record_event"),
            (folder.plugin("refusing.so"), "refused"),
            (folder.plugin("ancient.so"), "0.0.1"),
            (folder.plugin("throwing.so"), "no licence"),
            (folder.0.join("cut.so"), "truncated"),
            (folder.plugin("twice.again.so"), "twice is taken"),
            (folder.plugin("cuda.so"), "cuda is taken"),
        ] {
            fails!(custom::load(&file), Unavailable, file.file_name().unwrap().display(), cause);
        }
        fails!(custom::load(folder.plugin("failing.so")), Plugin, "failing.so", "initialize");
        fails!(custom::load(folder.plugin("legion.so")), LimitExceeded, "legion.so", 1024);
        assert_eq!((custom::load(folder.0.join("twice.so"))?, custom::device_types()?), ("twice", vec!["twice"]));
    }

    fn a_folder_loads_all_its_good_files() {
        fails!(Stream::new(None), Unavailable, "CUSTOM_DEVICE_ROOT");
        let folder = Folder::new();
        for name in ["alpha.so", "failing.so", "omega.so", "ignored.txt"] {
            folder.plugin(name);
        }
        set_variable("CUSTOM_DEVICE_ROOT", &folder.0);
        let (first, last) = (Stream::new(None)?, Stream::new("omega:1")?);
        assert_eq!((first.device().to_string(), custom::device_types()?), ("alpha:0".to_owned(), vec!["alpha", "omega"]));
        custom::set_current_stream(&last)?;
        assert!(custom::get_current_stream("omega:1")? == last && custom::get_current_stream("alpha:1")? != last);
        assert!(matches!(&custom::load_errors()?[..], [error] if error.to_string().contains("failing.so")));
        fails!(Stream::new("beta"), InvalidArgument, "alpha, omega", "failing.so");
    }

    fn the_selection_flag_names_the_default_device() {
        let folder = Folder::new();
        set_variable("FLAGS_selected_wrongs", "5");
        set_variable("FLAGS_selected_chosens", "1,0");
        fails!(custom::load(folder.plugin("wrong.so")), Unavailable, "FLAGS_selected_wrongs");
        custom::load(folder.plugin("chosen.so"))?;
        let index = || custom::get_device().unwrap().index();
        assert_eq!([index(), Stream::new(0)?.scope(index)?, index()], [Some(1), Some(0), Some(1)]);
        custom::set_device(0)?;
        assert_eq!([index(), on_thread(index)], [Some(0), Some(1)]);
    }

    fn vendors_ways_to_fail_are_errors() {
        let folder = Folder::new();
        for name in ["vendor.so", "sparse.so"] {
            custom::load(folder.plugin(name))?;
        }
        fails!(onestream::DeviceContext::get("vendor:0")?.allocator().device_buffer(1 << 40), OutOfMemory, "no memory is left");
        fails!(onestream::DeviceContext::get("sparse:0")?.allocator().device_buffer(1), OutOfMemory, "C_ERROR");
        fails!(onestream::DeviceContext::get("sparse:0")?.total_memory(), Unsupported, "device_memory_stats");
    }

    fn a_plugin_that_paddle_has_started_is_not_started_again() {
        let folder = Folder::new();
        std::fs::copy(doubles().join("broken/empty/libcudart.so"), folder.0.join("libpaddle.so")).unwrap();
        Library::open(folder.0.join("libpaddle.so"));
        let file = folder.plugin("vendor.so");
        let plugin = Library::open(&file);
        plugin.ok("double_initialize", &[]);
        custom::load(file)?;
        custom::default_stream("vendor:0")?.synchronize()?;
        assert_eq!(plugin.count("initialized"), 1);
    }

    fn a_plugin_is_started_and_ended_in_order() {
        if std::env::var_os("DOUBLE_LOG").is_some() {
            custom::load(doubles().join("plugins/full.so"))?;
            Stream::new(1)?.wait_stream(&Stream::new(1)?)?;
            return Ok(());
        }
        let output = child("plugins::a_plugin_is_started_and_ended_in_order").env("DOUBLE_LOG", "1").output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), "initialize\ninit_device\ndeinit_device\nfinalize\n");
    }
}
