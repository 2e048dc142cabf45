//! The entry points of Relayer's three binaries, and the list of `relayer`'s subcommands.

mod bulk;
mod client;
mod commands;
mod config;
mod job_filters;
mod logs;
mod memory;
mod private_server;
mod signals;
mod terminal;

use std::process::ExitCode;

use clap::{Args, CommandFactory, Parser, Subcommand};
use commands::{
    activity::Activity, channels::Channels, consumer::Consumer, dead::Dead, doctor::Doctor, echo::Echo, erase::Erase,
    handlers::Handlers, history::History, inbound::Inbound, jobs::Jobs, lanes::Lanes, listener::Listener,
    publish::Publish, qstash::Qstash, result::ResultOf, schedules::Schedules, send::Send, status::Status, tail::Tail,
    up::Up, usage::Usage, users::Users,
};
use config::Tables;
use tokio::runtime::Builder;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A persistent asynchronous HTTP relayer
#[derive(Parser)]
#[command(name = "relayer", version)]
struct Relayer {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a listener and a consumer in one process, with a private Redis and MongoDB unless their URLs are set
    Up(Box<Up>),
    /// Run a target that prints the requests it gets
    ///
    /// A request can override the flags in its query: ?status=503, ?fail=2 or ?delay=1s.
    Echo(Echo),
    /// Show the backlog, the consumers and what has failed
    Status(Status),
    /// Relay a request, and print its id
    Send(Box<Send>),
    /// Show a job's state, and the response that was kept
    Result(ResultOf),
    /// List the unfinished jobs, cancel them, or start them now
    Jobs(Box<Jobs>),
    /// List the schedules; show, edit, pause, resume, run or delete one
    Schedules(Schedules),
    /// Count the jobs that failed for good by their cause; list, replay or purge them
    Dead(Box<Dead>),
    /// List the lanes; pause, resume or limit one
    Lanes(Lanes),
    /// Show the jobs, the backlog and the latency of the last hour or day
    Activity(Activity),
    /// Show what takes the room, by kind, user and lane
    Usage(Usage),
    /// Publish an event
    Pub(Publish),
    /// Print events as they are published
    Tail(Tail),
    /// List the channels; register, change, pause, resume or test one
    Channels(Channels),
    /// List the addresses that receive webhooks; make or remove one
    Inbound(Inbound),
    /// List the users; make, change or remove one, or their tokens
    Users(Users),
    /// Remove everything that is stored for an owner or for some topics, for good
    Erase(Erase),
    /// Show what happened to one job, or the latest events of all
    History(History),
    /// List the event handlers and their backlogs, or retire one
    Handlers(Handlers),
    /// Point QStash's SDKs at this deployment
    Qstash(Qstash),
    /// Check a deployment's stores and consumers, and say what to change
    Doctor(Box<Doctor>),
    /// Exit with 0 if a listener, or a consumer's --metrics-listen, is ready
    Health(Status),
    /// Print completions for a shell, as in `source <(relayer completions bash)`
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

/// The settings of any process that keeps running.
#[derive(Clone, Args)]
#[command(next_help_heading = "Process")]
struct Process {
    /// How logs are written to standard error
    #[arg(long, default_value = "text", ignore_case = true, value_name = "FORMAT")]
    log_format: logs::Format,

    /// The least level that is logged: error, warn, info or debug, which logs every attempt
    #[arg(long, default_value = "info", value_name = "LEVEL")]
    log_level: tracing::Level,

    /// Worker threads. By default half the cores, which leaves the rest to Redis and the targets
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
}

pub fn run_relayer() -> ExitCode {
    run(|relayer: Relayer, tables| match relayer.command {
        Command::Up(up) => up.process.block_on(up.run(tables)),
        Command::Echo(echo) => echo.process.block_on(echo.run()),
        Command::Status(status) => once(status.run()),
        Command::Send(send) => once(send.run()),
        Command::Result(result) => once(result.run()),
        Command::Jobs(jobs) => once(jobs.run()),
        Command::Schedules(schedules) => once(schedules.run()),
        Command::Activity(activity) => once(activity.run()),
        Command::Usage(usage) => once(usage.run()),
        Command::Dead(dead) => once(dead.run()),
        Command::Lanes(lanes) => once(lanes.run()),
        Command::Pub(publish) => once(publish.run()),
        Command::Tail(tail) => once(tail.run()),
        Command::Channels(channels) => once(channels.run()),
        Command::Users(users) => once(users.run()),
        Command::Inbound(inbound) => once(inbound.run()),
        Command::Erase(erase) => once(erase.run()),
        Command::Health(status) => once(status.check_health()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut config::prepared(Relayer::command()), "relayer", &mut script);
            terminal::print(&String::from_utf8(script)?);
            Ok(())
        }
        Command::History(history) => once(history.run()),
        Command::Handlers(handlers) => once(handlers.run()),
        Command::Qstash(qstash) => once(qstash.run()),
        Command::Doctor(doctor) => once(doctor.run()),
    })
}

pub fn run_listener() -> ExitCode {
    run(|listener: Listener, tables| listener.process.block_on(listener.run(tables)))
}

pub fn run_consumer() -> ExitCode {
    run(|consumer: Consumer, tables| consumer.process.block_on(consumer.run(tables)))
}

fn run<P: Parser>(command: impl FnOnce(P, Tables) -> anyhow::Result<()>) -> ExitCode {
    // This fails only if a provider is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    match config::load::<P>().and_then(|(arguments, tables)| command(arguments, tables)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            logs::fatal(&error);
            ExitCode::FAILURE
        }
    }
}

/// Runs a short-lived command on a single thread.
fn once(work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    Builder::new_current_thread().enable_all().build()?.block_on(work)
}

impl Process {
    fn block_on(&self, work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
        logs::start(self.log_format, self.log_level);
        let half_the_cores = || std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2));
        let threads = self.threads.map_or_else(half_the_cores, usize::from);
        let runtime = Builder::new_multi_thread()
            .worker_threads(threads)
            .on_thread_park(memory::release_now_and_then)
            .enable_all()
            .build()?;
        runtime.spawn(memory::wake_workers(threads));
        let outcome = runtime.block_on(work);
        // We do not wait for blocking tasks, since a DNS look-up that hangs would hold up the exit.
        runtime.shutdown_background();
        outcome
    }
}
