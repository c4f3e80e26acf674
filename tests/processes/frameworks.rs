//! PyTorch's C symbols, on a double of them and of the driver.

use onestream::FutureExt;
use onestream::cuda::{self, Stream};
use onestream::frameworks::{attach_pytorch, detach, status};

use crate::support::*;

struct Torch {
    library: Library,
    driver: Library,
}

impl Torch {
    fn attach() -> Outcome<Self> {
        let driver = Library::open(doubles().join("cuda/libcuda.so"));
        fails!(attach_pytorch(), Unavailable, "libtorch_cuda.so");
        let library = Library::open(doubles().join("torch/libtorch_cuda.so"));
        attach_pytorch()?;
        Ok(Self { library, driver })
    }

    /// Its stream's handle, and the identity of its `Stream` object.
    fn holds(&self) -> (usize, i64) {
        let mut raw = 0;
        self.library.ok("aoti_torch_get_current_cuda_stream", &[0, &raw mut raw as usize]);
        (raw, self.library.call("double_identity", &[0]))
    }

    fn uses(&self, stream: &Stream, identity: usize) {
        self.library.call("double_use", &[stream.raw() as usize, 0, identity]);
    }

    /// Starts a node of a backward pass, and says how many observers were called.
    fn starts_node(&self, pass: usize, stream: &Stream) -> i32 {
        self.library.call("double_start_node", &[pass, stream.raw() as usize]) as i32
    }

    fn own_stream(&self) -> Outcome<Stream> {
        let (mut raw, non_blocking) = (std::ptr::null_mut(), 1);
        self.driver.ok("cuStreamCreate", &[&raw mut raw as usize, non_blocking]);
        // SAFETY: the stream is never destroyed.
        Ok(unsafe { Stream::from_raw(0, raw) }?)
    }
}

cases! {
    fn a_loaded_libtorch_follows_scopes_with_no_call() {
        let open = |file| Library::open(doubles().join(file));
        let torch = Torch { driver: open("cuda/libcuda.so"), library: open("torch/libtorch_cuda.so") };
        let stream = Stream::new(None)?;
        assert_eq!((stream.scope(|| torch.holds().0)?, torch.holds().0), (stream.raw() as usize, 0));
    }

    fn a_loaded_libtorch_that_was_detached_first_stays_behind() {
        let open = |file| Library::open(doubles().join(file));
        let torch = Torch { driver: open("cuda/libcuda.so"), library: open("torch/libtorch_cuda.so") };
        detach("torch")?;
        assert_eq!(Stream::new(None)?.scope(|| torch.holds().0)?, 0);
    }

    fn reads_follow_pytorch_on_every_call() {
        let torch = Torch::attach()?;
        assert!(cuda::get_current_stream(None)?.raw().is_null() && torch.driver.count("started 0") == 0);
        let (a, b) = (Stream::new(None)?, Stream::new(None)?);
        let _scope = a.enter()?;
        for stream in [&b, &a, &b] {
            torch.uses(stream, 1);
            assert_eq!(cuda::get_current_stream(None)?, *stream);
        }
        assert!(status("cuda")?.iter().map(|holding| (&*holding.name, holding.agrees)).eq([("onestream", true), ("torch", true)]));
        assert!(detach("torch")? && cuda::get_current_stream(None)? == a);
    }

    fn leaving_in_any_order_puts_back_exactly_what_it_had() {
        let (torch, original) = (Torch::attach()?, Stream::new(None)?);
        let streams = [Stream::new(None)?, Stream::new(None)?, Stream::new(None)?];
        torch.uses(&original, 42);
        for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
            let mut guards = streams.each_ref().map(|stream| stream.enter().ok());
            for index in order {
                guards[index] = None;
                let innermost = guards.iter().rposition(Option::is_some);
                assert_eq!(torch.holds(), innermost.map_or((original.raw() as usize, 42), |open| (streams[open].raw() as usize, 0)));
            }
        }
        streams[0].scope(|| cuda::set_current_stream(&streams[1]).map(|_| assert_eq!(torch.holds().0, streams[1].raw() as usize)))??;
        assert_eq!(futures_executor::block_on(async { torch.holds().0 }.on_stream(&streams[2]))?, streams[2].raw() as usize);
        assert_eq!(torch.holds(), (original.raw() as usize, 42));
    }

    fn streams_that_it_was_given_stay_valid_and_few() {
        let torch = Torch::attach()?;
        for _ in 0..1000 {
            Stream::new(None)?.scope(|| ())?;
        }
        cuda::context(None)?.release_unused()?;
        assert_eq!((torch.driver.count("streams made"), torch.driver.count("live streams")), (1, 1));
    }

    fn the_nodes_of_a_backward_pass_run_in_turn_and_other_passes_beside_them() {
        let torch = Torch::attach()?;
        let [slow, next, apart] = [Stream::new(None)?, Stream::new(None)?, Stream::new(None)?];
        assert_eq!(torch.starts_node(0, &slow), 0);
        let _scope = slow.enter()?;
        let theirs = torch.own_stream()?;
        assert_eq!(torch.starts_node(1, &slow), 1);
        let gate = Gate::hold(&slow)?;
        for (pass, stream) in [(2, &apart), (1, &theirs), (2, &apart), (1, &next)] {
            torch.starts_node(pass, stream);
        }
        apart.synchronize()?;
        assert!(!theirs.query()? && !next.query()?);
        drop(gate);
        next.synchronize()?;
    }

    fn a_backward_pass_on_pytorchs_own_streams_keeps_its_overlap() {
        let torch = Torch::attach()?;
        let _scope = Stream::new(None)?.enter()?;
        let (slow, next) = (torch.own_stream()?, torch.own_stream()?);
        assert_eq!(torch.starts_node(1, &slow), 1);
        let _gate = Gate::hold(&slow)?;
        torch.starts_node(1, &next);
        next.synchronize()?;
    }

    fn what_it_cannot_do_is_an_error_that_changes_nothing() {
        let (torch, far) = (Torch::attach()?, Stream::new(1)?);
        fails!(cuda::set_process_stream(&far), Unsupported, "torch", "process-wide");
        torch.library.call("double_refuse", &[1]);
        fails!(far.enter(), Framework);
        fails!(cuda::set_current_stream(&far), Framework);
        detach("torch")?;
        assert_eq!((cuda::get_device()?.index(), cuda::get_current_stream(1)?.id()), (Some(0), cuda::default_stream(1)?.id()));
    }
}
