use relayer_shared::{secret::Secret, settings::name, units::Millis};

#[derive(Clone, Debug, clap::Args)]
#[group(id = "history-settings")]
#[command(next_help_heading = "History")]
pub struct Settings {
    /// Where MongoDB is. Consumers write every job's history there, and listeners read it. The URL may name a
    /// database; the default is `relayer`
    #[arg(long, value_name = "URL")]
    pub mongo_url: Option<Secret>,

    /// The collection of jobs' states
    #[arg(long, default_value = "states", value_name = "NAME", value_parser = name)]
    pub mongo_states: String,

    /// The collection of failed attempts and system errors
    #[arg(long, default_value = "errors", value_name = "NAME", value_parser = name)]
    pub mongo_errors: String,

    /// How long history is kept. Without it, for ever
    #[arg(long, value_name = "DURATION", value_parser = Millis::at_least(Millis::seconds(1)))]
    pub history_ttl: Option<Millis>,
}
