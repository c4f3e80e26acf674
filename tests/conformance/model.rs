//! Random programs on several threads, against a model that is too simple to be wrong.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, Mutex};

use crate::target::*;

const THREADS: usize = 3;
const STEPS: usize = 120;

/// The stream of each device, where one was chosen; `Some(None)` follows the process.
type Choices = [Option<Option<usize>>; 2];

struct World {
    streams: Vec<Stream>,
    process: [Option<usize>; 2],
    /// How many jobs each stream was given and has run, and how many of each stream's jobs it must come after.
    given: Vec<usize>,
    ran: Arc<Vec<AtomicUsize>>,
    after: Vec<Vec<usize>>,
    events: Vec<(Event, Vec<usize>)>,
}

struct Thread {
    settings: Choices,
    scopes: Vec<(onestream::Guard, usize, Choices)>,
}

fn device_of(stream: &Stream) -> usize {
    stream.device().index().unwrap()
}

fn step(world: &mut World, thread: &mut Thread, random: &mut fastrand::Rng) -> onestream::Result<()> {
    let index = random.usize(..world.streams.len());
    let (stream, event) = (world.streams[index].clone(), random.usize(..world.events.len()));
    let device = device_of(&stream);
    let choices = thread.scopes.last_mut().map_or(&mut thread.settings, |scope| &mut scope.2);
    match random.u8(..9) {
        0 => (choices[device], _) = (Some(Some(index)), onestream::set_current_stream(&stream)?),
        1 => (choices[device], ()) = (Some(None), onestream::clear_current_stream(stream.device())?),
        2 => (world.process[device], _) = (Some(index), onestream::set_process_stream(&stream)?),
        3 => thread.scopes.push((
            stream.enter()?,
            device,
            std::array::from_fn(|which| (which == device).then_some(Some(index))),
        )),
        4 if !thread.scopes.is_empty() => drop(thread.scopes.remove(random.usize(..thread.scopes.len()))),
        5 => world.events[event] = (stream.record_event()?, world.after[index].clone()),
        6 => {
            stream.wait_event(&world.events[event].0)?;
            world.after[index]
                .iter_mut()
                .zip(&world.events[event].1)
                .for_each(|(own, theirs)| *own = (*own).max(*theirs));
        }
        _ => {
            let (ran, after) = (world.ran.clone(), world.after[index].clone());
            stream.enqueue(move || {
                assert!(
                    ran.iter().zip(after).all(|(ran, needed)| ran.load(SeqCst) >= needed),
                    "work ran too early"
                );
                ran[index].fetch_add(1, SeqCst);
            })?;
            world.given[index] += 1;
            world.after[index][index] = world.given[index];
        }
    }
    Ok(())
}

fn check(t: &Target, world: &World, thread: &Thread, seed: u64) -> onestream::Result<()> {
    assert_eq!(
        t.current_device().index(),
        Some(thread.scopes.last().map_or(0, |scope| scope.1)),
        "seed {seed}"
    );
    for stream in &world.streams {
        let device = device_of(stream);
        let chosen = thread
            .scopes
            .iter()
            .rev()
            .map(|scope| &scope.2)
            .chain([&thread.settings])
            .find_map(|choices| choices[device]);
        let expected = chosen.flatten().or(world.process[device]).map(|index| world.streams[index].clone());
        let expected = expected.map_or_else(|| onestream::default_stream(stream.device()), Ok)?;
        assert_eq!(onestream::get_current_stream(stream.device())?, expected, "seed {seed}");
    }
    Ok(())
}

cases! {
    fn random_programs_agree_with_the_model(t) {
        let devices = [t.device, t.second_device().unwrap_or(t.device)];
        for seed in 0..12 {
            let _restore = devices.map(|device| ProcessStream::set(&onestream::default_stream(device).unwrap()));
            let streams = Vec::from_iter((0..5).map(|index| Stream::new(devices[index % 2]).unwrap()));
            let (zeros, ran) = (vec![0; 5], Arc::new(Vec::from_iter((0..5).map(|_| AtomicUsize::new(0)))));
            let events = vec![(Event::new(), zeros.clone()); 3];
            let world = Mutex::new(World { streams, process: [None; 2], after: vec![zeros.clone(); 5], given: zeros, ran, events });
            let start = Barrier::new(THREADS);
            std::thread::scope(|scope| {
                for number in 0..THREADS as u64 {
                    let (world, start) = (&world, &start);
                    scope.spawn(move || {
                        let (mut random, mut thread) = (fastrand::Rng::with_seed(seed * 10 + number), Thread { settings: [None; 2], scopes: Vec::new() });
                        start.wait();
                        for _ in 0..STEPS {
                            let mut world = world.lock().unwrap();
                            step(&mut world, &mut thread, &mut random).and_then(|()| check(t, &world, &thread, seed)).unwrap();
                            drop(world);
                            std::thread::yield_now();
                        }
                    });
                }
            });
            let world = world.into_inner().unwrap();
            world.streams.iter().try_for_each(Stream::synchronize)?;
            assert_eq!(Vec::from_iter(world.ran.iter().map(|ran| ran.load(SeqCst))), world.given, "seed {seed}");
        }
    }
}
