//! What a job costs when there is ten times as much of something.

use super::{backlog, customers, relay};
use crate::{
    Options,
    figures::{Round, Samples},
};

pub async fn run(options: &Options) -> anyhow::Result<()> {
    let count = options.requests;
    println!("\nThe microseconds of CPU that a job takes in all of the deployment's processes");
    compare(options, "jobs in a backlog", 100_000, async |jobs| Ok(backlog::drain(jobs).await?.0)).await?;
    compare(options, "targets", 100, async |targets| relay::over_targets(count, targets).await).await?;
    compare(options, "targets", 1000, async |targets| relay::over_targets(count, targets).await).await?;
    compare(options, "webhook channels", 1000, async |channels| customers::all_healthy(count, channels).await).await?;
    compare(options, "users", 10_000, async |users| customers::beside_users(count, users).await).await
}

async fn compare(
    options: &Options,
    name: &str,
    size: usize,
    round: impl AsyncFn(usize) -> anyhow::Result<Round>,
) -> anyhow::Result<()> {
    let mut costs = Vec::new();
    for _ in 0..options.rounds {
        costs.push([round(size).await?.cpu_each(|_| true), round(10 * size).await?.cpu_each(|_| true)]);
    }
    let [few, many] = [0, 1].map(|index| costs.iter().map(|costs| costs[index]).collect::<Samples>().median());
    let ratio = costs.iter().map(|[few, many]| many / few).collect::<Samples>().median();
    println!("  {size:>7} {name:<20}{few:>6.0}, and {many:>4.0} with ten times as many: {ratio:.2}");
    Ok(())
}
