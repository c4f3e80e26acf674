//! Times onestream beside its peers. benches/run.py turns the output into the tables in docs/speed.md.

#[cfg(all(feature = "cuda", not(feature = "custom-device")))]
mod gpu;
mod portable;
mod timing;

fn main() {
    #[cfg(all(feature = "cuda", not(feature = "custom-device")))]
    {
        gpu::current_stream();
        gpu::driver_calls();
        gpu::awaiting();
        // Before the million jobs, whose freed memory would hide what streams take.
        gpu::many_live_streams();
    }
    portable::reads_on_many_threads();
    portable::cpu_jobs();
}
