//! What load to make.

use std::fmt;
use std::time::Duration;

use clap::value_parser;
use serde::Serialize;

/// Of the standard turn's answer.
const STANDARD_TOKENS: u32 = 40;
/// Keeps an answer well below the 8 MiB that a node accepts.
const MOST_TOKENS: i64 = 100_000;

/// How much is asked of the cluster.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    /// A closed loop: each session sends its next turn when it has the answer to the last.
    Sessions(u32),
    /// An open loop: this many turns a second, whatever becomes of them.
    Rate(u32),
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sessions(1) => write!(f, "1 session"),
            Self::Sessions(count) => write!(f, "{count} sessions"),
            Self::Rate(rate) => write!(f, "{rate} turns/s offered"),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Via {
    Grpc,
    Http,
}

/// What the clients do, at any level.
#[derive(Clone, Copy, Serialize, clap::Args)]
#[command(next_help_heading = "Clients")]
pub struct Plan {
    /// How long each level is measured
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u32).range(1..))]
    pub seconds: u32,
    /// Seconds of load before that, once all sessions have begun
    #[arg(long, value_name = "SECONDS", default_value_t = 3)]
    pub warm_up: u32,
    /// Turns of a session, after which a new one takes its place
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    pub turns: u32,
    /// Delete each session after its last turn
    #[arg(long)]
    pub delete: bool,
    /// Watchers of each session
    #[arg(long, default_value_t = 0)]
    pub watchers: u32,
    /// Further watchers of each session, which never read
    #[arg(long, default_value_t = 0)]
    pub stalled: u32,
    #[arg(long, value_enum, default_value = "grpc")]
    pub via: Via,
    /// HTTP/2 connections that all calls and watchers share [default: one to each address]
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    pub connections: Option<u32>,
    /// At a set rate, a turn that comes due while this many are unanswered is counted and not sent
    #[arg(long, value_name = "TURNS", default_value_t = 50_000, value_parser = value_parser!(u32).range(1..))]
    pub max_in_flight: u32,
}

/// How the built-in model answers.
#[derive(Clone, Copy, Serialize, clap::Args)]
#[command(next_help_heading = "Model")]
pub struct Pace {
    /// Milliseconds until the first token of each response
    #[arg(long, value_name = "MS", default_value_t = 500, default_value_if("at_once", "true", "0"))]
    pub first_token_ms: u32,
    /// 0 sends an answer in one piece
    #[arg(long, default_value_t = 50, default_value_if("at_once", "true", "0"))]
    pub tokens_per_second: u32,
    /// Of an answer, 10 bytes each
    #[arg(long, default_value_t = 200, default_value_if("at_once", "true", "40"))]
    #[arg(value_parser = value_parser!(u32).range(1..=MOST_TOKENS))]
    pub tokens: u32,
    /// The standard turn: no waiting, and 40 tokens
    #[arg(long, conflicts_with_all = ["first_token_ms", "tokens_per_second"])]
    #[serde(skip)]
    at_once: bool,
}

impl Pace {
    pub const AT_ONCE: Self = Self { first_token_ms: 0, tokens_per_second: 0, tokens: STANDARD_TOKENS, at_once: true };

    pub fn first_token(&self) -> Duration {
        Duration::from_millis(self.first_token_ms.into())
    }

    pub fn between_tokens(&self) -> Duration {
        Duration::from_secs(1).checked_div(self.tokens_per_second).unwrap_or_default()
    }

    /// What the model alone takes of a turn.
    pub fn turn(&self) -> Duration {
        self.first_token() * 2 + self.between_tokens() * (self.tokens - 1)
    }
}
