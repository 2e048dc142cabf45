//! Turning samples into printed figures.

use std::{fs, time::Instant};

use crate::{deployment::Deployment, servers::Used};

pub fn machine() -> String {
    let info = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = info.lines().find_map(|line| line.strip_prefix("model name")?.split(": ").nth(1)).unwrap_or("unknown");
    format!("{} cores, {model}", std::thread::available_parallelism().map_or(1, usize::from))
}

pub struct Samples(Vec<f64>);

impl Samples {
    pub fn percentile(&self, percent: usize) -> f64 {
        self.0.get(self.0.len().saturating_sub(1) * percent / 100).copied().unwrap_or(f64::NAN)
    }

    pub fn median(&self) -> f64 {
        self.percentile(50)
    }
}

impl FromIterator<f64> for Samples {
    fn from_iter<I: IntoIterator<Item = f64>>(samples: I) -> Self {
        let mut samples: Vec<f64> = samples.into_iter().collect();
        samples.sort_by(f64::total_cmp);
        Self(samples)
    }
}

/// One contender's run.
pub struct Round {
    pub operations: usize,
    pub seconds: f64,
    pub used: Vec<(&'static str, Used)>,
}

impl Round {
    pub fn rate(&self) -> f64 {
        self.operations as f64 / self.seconds
    }

    /// The microseconds of CPU that each operation took, in the processes whose name is wanted.
    pub fn cpu_each(&self, is_wanted: impl Fn(&str) -> bool) -> f64 {
        let seconds: f64 = self.used.iter().filter(|(name, _)| is_wanted(name)).map(|(_, used)| used.cpu_seconds).sum();
        seconds * 1e6 / self.operations as f64
    }

    /// It ends now, and counts only the CPU that was used after `before`.
    pub fn since(
        start: Instant,
        operations: usize,
        before: &[(&str, Used)],
        deployment: &Deployment,
    ) -> anyhow::Result<Self> {
        let (seconds, mut used) = (start.elapsed().as_secs_f64(), deployment.used()?);
        used.iter_mut().zip(before).for_each(|((_, now), (_, before))| now.cpu_seconds -= before.cpu_seconds);
        Ok(Self { operations, seconds, used })
    }
}

/// Prints the rate with its spread, and each process's costs. Returns the median rate.
pub fn print_rounds(name: &str, rounds: &[Round]) -> f64 {
    let rates: Samples = rounds.iter().map(Round::rate).collect();
    println!("  {name:<32}{:>9.0}/s  ({:.0} to {:.0})", rates.median(), rates.percentile(0), rates.percentile(100));
    for (index, (process, _)) in rounds.iter().take(1).flat_map(|round| &round.used).enumerate() {
        let cpu: Samples =
            rounds.iter().map(|round| round.used[index].1.cpu_seconds * 1e6 / round.operations as f64).collect();
        let memory: Samples = rounds.iter().map(|round| round.used[index].1.peak_megabytes).collect();
        println!("    {process:<30}{:>9.1} µs of CPU each, {:.0} MB at most", cpu.median(), memory.percentile(100));
    }
    rates.median()
}
