use super::relay::{CONNECTIONS, round};
use crate::{deployment::Deployment, figures::print_rounds, sink::Sink};

const REQUESTS: usize = 192;

pub async fn run() -> anyhow::Result<()> {
    println!("\n{REQUESTS} POSTs of 10 MiB on {CONNECTIONS} connections");
    let sink = Sink::start(REQUESTS)?;
    print_rounds("Relayer", &[round(&Deployment::relayer(&[]).await?, &sink, CONNECTIONS, 10 << 20).await?]);
    Ok(())
}
