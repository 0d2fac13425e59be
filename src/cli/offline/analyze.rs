//! `shardwise analyze`

use super::id_file::{IdFormat, IdSink, print_warnings};
use super::text::{bar, percent};
use crate::context::{Context, print_json, print_line, print_table, progress_bar};
use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::Serialize;
use shardwise::analysis::{Analysis, Distribution, Generator, IdKind, MAX_SWEEP, Sweep, SweepPoint, Verdict};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

/// Show how evenly ids spread over the shards
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group = clap::ArgGroup::new("source").required(true))]
pub struct Args {
    /// A file with one id a line, or CSV (- is stdin)
    #[arg(long, group = "source", value_name = "FILE")]
    ids: Option<PathBuf>,
    /// Make up ids of this kind
    #[arg(long, group = "source", value_name = "KIND", conflicts_with = "IdFormat")]
    #[arg(value_parser = PossibleValuesParser::new(IdKind::ALL.map(IdKind::name)).try_map(|name| name.parse::<IdKind>()))]
    generate: Option<IdKind>,
    /// Scan the real servers' keys, and hold them against the "keys" rules
    #[arg(long, group = "source", conflicts_with_all = ["IdFormat", "Generated", "sweep"])]
    pub live: bool,
    /// Also try modulo at every shard count from 2 to MAX
    #[arg(long, value_name = "MAX", num_args = 0..=1, default_missing_value = "64")]
    #[arg(value_parser = clap::value_parser!(u32).range(2..=i64::from(MAX_SWEEP)))]
    sweep: Option<u32>,
    #[command(flatten)]
    format: IdFormat,
    #[command(flatten)]
    generated: Generated,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Making up ids")]
#[group(conflicts_with = "ids")]
struct Generated {
    /// How many
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u32).range(1..))]
    count: u32,
    /// Another seed gives other random ids
    #[arg(long, default_value_t = 1)]
    seed: u32,
    /// Text before every id [default: "user" for prefixed, and otherwise none]
    #[arg(long)]
    prefix: Option<String>,
    /// The first number of sequential and prefixed ids
    #[arg(long, default_value_t = 1)]
    start: u64,
}

const EXAMPLES: &str = "\
Examples:
  shardwise analyze --ids users.txt
  shardwise analyze --ids export.csv --column user_id --json
  shardwise analyze --generate prefixed --prefix order- --count 5000000
  shardwise analyze --generate phone --sweep 32
  shardwise analyze --live";

const BAR_WIDTH: usize = 36;

impl Args {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let topology = context.load_topology()?;
        if topology.previous().is_some() {
            eprintln!("note: the topology is moving, and this is the spread after the move");
        }
        let analysis = Analysis::new(topology.placement().clone());
        let mut tally = Tally { analysis, sweep: self.sweep.map(Sweep::new) };
        let warnings = self.ids.map(|path| self.format.read(&path, &mut tally)).transpose()?.unwrap_or_default();
        if let Some(kind) = self.generate {
            self.generated.feed(kind, &mut tally);
        }
        let distribution = tally.analysis.distribution();
        let counts = distribution.shards.iter().map(|shard| (shard.name, shard.count)).collect();
        let report = Report { counts, distribution, sweep: tally.sweep.as_mut().map(Sweep::points), warnings };
        if context.json {
            print_json(&report)?;
        } else {
            print_distribution(&report.distribution)?;
            report.sweep.as_deref().map_or(Ok(()), print_sweep)?;
        }
        print_warnings(&report.warnings);
        Ok(ExitCode::SUCCESS)
    }
}

impl Generated {
    fn feed(&self, kind: IdKind, sink: &mut impl IdSink) {
        const STEP: u32 = 100_000;
        let mut generator = Generator::new(kind, self.seed).with_start(self.start);
        if let Some(prefix) = &self.prefix {
            generator = generator.with_prefix(prefix);
        }
        let progress = progress_bar(Some(self.count.into()), "{wide_bar} {human_pos}/{human_len} ids {eta}");
        for done in (0..self.count).step_by(STEP as usize) {
            progress.set_position(done.into());
            generator.generate(STEP.min(self.count - done), |id, hash| sink.add(id, hash));
        }
    }
}

struct Tally {
    analysis: Analysis,
    sweep: Option<Sweep>,
}

impl IdSink for Tally {
    #[inline(always)]
    fn add(&mut self, id: &[u8], hash: u32) {
        self.analysis.add(id, hash);
        if let Some(sweep) = &mut self.sweep {
            sweep.add(hash);
        }
    }
}

#[derive(Serialize)]
struct Report<'analysis> {
    counts: BTreeMap<&'analysis str, u64>,
    #[serde(flatten)]
    distribution: Distribution<'analysis>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sweep: Option<Vec<SweepPoint>>,
    warnings: Vec<String>,
}

fn print_distribution(Distribution { total, shards, balance, summary, .. }: &Distribution<'_>) -> Result<()> {
    let fullest = shards.iter().map(|shard| shard.share).fold(0.0, f64::max);
    let rows = shards.iter().map(|shard| {
        let bar = bar(shard.share / fullest, BAR_WIDTH);
        vec![shard.name.to_owned(), shard.count.to_string(), percent(shard.share), percent(shard.expected_share), bar]
    });
    print_table(&["shard", "ids", "share", "expected", ""], rows)?;
    print_line(format_args!(
        "\nOf {total} ids, the fullest shard holds {:.3} times the mean. Chi-square is {:.1}; noise stays below {:.1}.\n\
         {summary}",
        balance.fullest_over_mean, balance.chi_square, balance.chi_square_limit
    ))
}

fn print_sweep(points: &[SweepPoint]) -> Result<()> {
    let worst = points.iter().map(|point| point.balance.fullest_over_mean).fold(0.0, f64::max);
    let rows = points.iter().map(|SweepPoint { shards, balance }| {
        let verdict = match balance.verdict {
            Verdict::TooFew => "too few ids",
            Verdict::Even => "even",
            Verdict::SlightlySkewed => "nearly even",
            Verdict::Skewed => "skewed",
        };
        let ratio = balance.fullest_over_mean;
        vec![shards.to_string(), format!("{ratio:.3}"), verdict.to_owned(), bar(ratio / worst, BAR_WIDTH)]
    });
    print_line("\nThe same ids under modulo:\n")?;
    print_table(&["shards", "fullest/mean", "verdict", ""], rows)
}
