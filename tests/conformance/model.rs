//! Random programs on racing threads, against a model that is too simple to be wrong.
//!
//! The threads share streams and take no lock of the test's. So each checks what it alone determines: its own
//! scopes and tasks, and the order of the work that it submitted. A failure shrinks to a short program.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};

use onestream::{FutureExt, Result};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use crate::races::accepted;
use crate::second_copy::SecondCopy;
use crate::target::*;
use crate::tasks::poll_once;

const THREADS: usize = 3;
/// Stream `n` is on the device `n % 2`.
const STREAMS: usize = 4;

#[derive(Clone, Debug)]
enum Step {
    /// The flag says whether it goes through the second copy of the crate.
    Enter(usize, bool),
    Set(usize, bool),
    /// Leaves one of the open scopes, picked by this number.
    Leave(usize),
    Clear(usize),
    SetProcess(usize),
    SetInFramework(usize),
    Enqueue(usize),
    Wait(usize, usize),
    /// These two use a stream that the threads capture in turns.
    Capture,
    EnqueueOnCaptured,
    /// Runs steps in one of the thread's two tasks.
    InTask(usize, Vec<Step>),
}

fn programs() -> impl Strategy<Value = Vec<Vec<Step>>> {
    let stream = || 0..STREAMS;
    let plain = prop_oneof![
        3 => (stream(), any::<bool>()).prop_map(|(stream, through)| Step::Enter(stream, through)),
        2 => (stream(), any::<bool>()).prop_map(|(stream, through)| Step::Set(stream, through)),
        3 => (0..8_usize).prop_map(Step::Leave),
        1 => stream().prop_map(Step::Clear),
        1 => stream().prop_map(Step::SetProcess),
        2 => stream().prop_map(Step::SetInFramework),
        2 => stream().prop_map(Step::Enqueue),
        2 => (stream(), stream()).prop_map(|(waiter, other)| Step::Wait(waiter, other)),
        1 => Just(Step::Capture),
        1 => Just(Step::EnqueueOnCaptured),
    ];
    let in_task = (0..2_usize, prop::collection::vec(plain.clone(), 0..5))
        .prop_map(|(task, steps)| Step::InTask(task, steps));
    prop::collection::vec(prop::collection::vec(prop_oneof![4 => plain, 1 => in_task], 0..50), THREADS)
}

thread_local! {
    /// The framework's stream on each device.
    static FRAMEWORK: [Cell<usize>; 2] = const { [const { Cell::new(0) }; 2] };
}

struct World<'a> {
    t: &'a Target,
    has_framework: bool,
    copy: Option<SecondCopy>,
    streams: [Stream; STREAMS],
    captured: Stream,
    /// How many jobs of each thread have run on each stream, and last on the captured one.
    ran: Arc<[[AtomicUsize; STREAMS + 1]; THREADS]>,
}

enum Scope {
    Rust(#[expect(dead_code)] onestream::Guard),
    C(u64),
}

/// A thread's settings, a task's, or a scope's. For each device: `Some(None)` follows the process.
#[derive(Default)]
struct Layer {
    scope: Option<Scope>,
    device: Option<usize>,
    streams: [Option<Option<usize>>; 2],
}

struct Model<'a> {
    world: &'a World<'a>,
    number: usize,
    /// The thread's layers, then each task's.
    stacks: [Vec<Layer>; 3],
    /// Which of those is running.
    running: usize,
    given: [usize; STREAMS + 1],
    /// How many of this thread's jobs on each stream the next job on a stream must come after.
    after: [[usize; STREAMS]; STREAMS],
}

impl World<'_> {
    fn device_of(&self, stream: usize) -> usize {
        self.streams[stream].device().index().unwrap()
    }

    fn layer_of(&self, stream: usize, scope: Option<Scope>) -> Layer {
        let device = self.device_of(stream);
        Layer {
            scope,
            device: Some(device),
            streams: [0, 1].map(|which| (which == device).then_some(Some(stream))),
        }
    }
}

impl Model<'_> {
    fn layers(&self) -> impl Iterator<Item = &Layer> {
        self.stacks[self.running].iter().rev().chain(self.stacks[0].iter().rev())
    }

    fn choose(&mut self, stream: usize, choice: Option<usize>) {
        self.stacks[self.running].last_mut().unwrap().streams[self.world.device_of(stream)] = Some(choice);
    }

    fn job(&self, stream: usize) -> impl FnOnce() + use<> {
        let (ran, number, after) = (self.world.ran.clone(), self.number, self.after.get(stream).copied());
        move || {
            assert!(
                ran[number]
                    .iter()
                    .zip(after.unwrap_or_default())
                    .all(|(ran, needed)| ran.load(SeqCst) >= needed)
            );
            ran[number][stream].fetch_add(1, SeqCst);
        }
    }

    fn step(&mut self, step: &Step) -> Result<()> {
        let World { streams, captured, has_framework, .. } = self.world;
        let copy_if = |through: bool| self.world.copy.as_ref().filter(|_| through);
        match *step {
            Step::Enter(stream, through) => {
                let scope = match copy_if(through) {
                    Some(copy) => Scope::C(copy.enter(&streams[stream])),
                    None => Scope::Rust(streams[stream].enter()?),
                };
                self.stacks[self.running].push(self.world.layer_of(stream, Some(scope)));
            }
            Step::Set(stream, through) => {
                match copy_if(through) {
                    Some(copy) => copy.set(&streams[stream]),
                    None => drop(onestream::set_current_stream(&streams[stream])?),
                }
                self.choose(stream, Some(stream));
            }
            Step::Leave(pick) if self.stacks[self.running].len() > 1 => {
                let stack = &mut self.stacks[self.running];
                if let (Some(Scope::C(scope)), Some(copy)) =
                    (stack.remove(1 + pick % (stack.len() - 1)).scope, copy_if(true))
                {
                    copy.leave(scope);
                }
            }
            Step::Clear(stream) => {
                onestream::clear_current_stream(streams[stream].device())?;
                self.choose(stream, None);
            }
            Step::SetProcess(stream) if !has_framework => {
                drop(onestream::set_process_stream(&streams[stream])?)
            }
            Step::SetInFramework(stream) if *has_framework => {
                // It replaces the innermost choice for the device. A task's own choice is checked in `tasks`.
                let (device, in_task) = (self.world.device_of(stream), self.running > 0);
                let stack = &mut self.stacks[self.running];
                let innermost = stack.iter().rposition(|layer| layer.streams[device].is_some());
                if let Some(position) = innermost.or((!in_task).then_some(0)) {
                    stack[position].streams[device] = Some(Some(stream));
                    FRAMEWORK.with(|held| held[device].set(streams[stream].raw() as usize));
                }
            }
            Step::Enqueue(stream) => {
                streams[stream].enqueue(self.job(stream))?;
                self.given[stream] += 1;
                self.after[stream][stream] = self.given[stream];
            }
            Step::Wait(waiter, other) => {
                streams[waiter].wait_event(&streams[other].record_event()?)?;
                self.after[waiter] =
                    std::array::from_fn(|stream| self.after[waiter][stream].max(self.after[other][stream]));
            }
            Step::Capture if self.world.t.can.capture => match captured.capture(|| Ok(())) {
                Ok(graph) => graph.launch(&streams[0])?,
                refused => _ = accepted(refused),
            },
            Step::EnqueueOnCaptured => {
                self.given[STREAMS] += usize::from(accepted(captured.enqueue(self.job(STREAMS))))
            }
            _ => {}
        }
        self.check()
    }

    fn check(&self) -> Result<()> {
        let World { t, streams, copy, has_framework, .. } = self.world;
        assert_eq!(t.current_device().index(), self.layers().find_map(|layer| layer.device).or(Some(0)));
        for device in [streams[0].device(), streams[1].device()] {
            let (index, default) = (device.index().unwrap(), onestream::default_stream(device)?);
            let current = onestream::get_current_stream(device)?;
            match self.layers().find_map(|layer| layer.streams[index]).flatten() {
                Some(chosen) => assert_eq!(current, streams[chosen]),
                None if *has_framework => assert_eq!(current, default),
                // The process's, which any thread may be changing.
                None => {
                    assert!(current == default || (current.device() == device && streams.contains(&current)));
                    continue;
                }
            }
            copy.as_ref().inspect(|copy| assert_eq!(copy.current(device), current.raw() as usize));
        }
        Ok(())
    }
}

/// Returns how many jobs it gave each stream.
fn run_thread(world: &World, number: usize, program: &[Step]) -> [usize; STREAMS + 1] {
    let stacks =
        [Layer::default(), world.layer_of(0, None), world.layer_of(1, None)].map(|bottom| vec![bottom]);
    let model =
        RefCell::new(Model { world, number, stacks, running: 0, given: [0; _], after: Default::default() });
    let run = |steps: &[Step]| steps.iter().try_for_each(|step| model.borrow_mut().step(step)).unwrap();
    let next_steps = Cell::new(&[][..]);
    let task = || {
        std::future::poll_fn(|_| {
            model.borrow().check().unwrap();
            run(next_steps.get());
            std::task::Poll::<()>::Pending
        })
    };
    let mut tasks = [0, 1].map(|stream| Box::pin(task().on_stream(&world.streams[stream])));
    for step in program {
        if let Step::InTask(task, steps) = step {
            next_steps.set(steps);
            model.borrow_mut().running = 1 + task;
            assert!(poll_once(&mut tasks[*task]).is_pending());
            model.borrow_mut().running = 0;
        }
        run(std::slice::from_ref(step));
    }
    drop(tasks);
    model.into_inner().given
}

fn run_programs(t: &Target, has_framework: bool, copy: Option<SecondCopy>) {
    let devices = [t.device, t.second_device().unwrap_or(t.device)];
    let config =
        Config { cases: 24, failure_persistence: None, max_shrink_time: 20_000, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::XorShift));
    let outcome = runner.run(&programs(), |programs| {
        let _restore = devices.map(|device| ProcessStream::set(&onestream::default_stream(device).unwrap()));
        let streams = std::array::from_fn(|stream| Stream::new(devices[stream % 2]).unwrap());
        let (world, start) = (
            World { t, has_framework, copy, streams, captured: t.stream()?, ran: Arc::default() },
            Barrier::new(THREADS),
        );
        let given = std::thread::scope(|scope| {
            let (world, start) = (&world, &start);
            let spawn =
                |(number, program)| scope.spawn(move || (start.wait(), run_thread(world, number, program)).1);
            let threads = Vec::from_iter(programs.iter().map(Vec::as_slice).enumerate().map(spawn));
            Vec::from_iter(threads.into_iter().map(|thread| thread.join().unwrap()))
        });
        world.streams.iter().chain([&world.captured]).try_for_each(Stream::synchronize)?;
        prop_assert_eq!(
            Vec::from_iter(world.ran.iter().map(|ran| ran.each_ref().map(|ran| ran.load(SeqCst)))),
            given
        );
        Ok(())
    });
    outcome.unwrap();
}

fn run_with_and_without_framework(t: &Target, copy: Option<SecondCopy>) -> Outcome {
    run_programs(t, false, copy);
    if !t.stream()?.raw().is_null() {
        let get = |device: Device| Ok(FRAMEWORK.with(|held| held[device.index().unwrap()].get()) as _);
        let set = |device: Device, raw| {
            FRAMEWORK.with(|held| held[device.index().unwrap()].set(raw as usize));
            Ok(())
        };
        // SAFETY: it only ever holds streams that outlive the threads.
        unsafe { onestream::frameworks::register("model", &t.name, get, set) }?;
        run_programs(t, true, copy);
    }
    Ok(())
}

cases! {
    #[alone]
    fn random_programs_agree_with_the_model(t) {
        run_with_and_without_framework(t, None)?;
    }

    #[alone]
    fn random_programs_through_two_copies_agree_with_the_model(t) {
        need(!t.stream()?.raw().is_null(), "the device gives no handles")?;
        run_with_and_without_framework(t, Some(SecondCopy::load(&t.name)?))?;
    }
}
