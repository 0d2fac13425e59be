//! `shardwise plan`

use super::id_file::{IdFormat, IdSink, print_warnings};
use super::text::{bar, percent};
use crate::context::{Context, print_json, print_line, print_table, read_topology_text, save_topology};
use anyhow::{Context as _, Result, ensure};
use shardwise::plan::{Movement, Plan, PlanError, Report, Sample, SampleMovement, Strategy};
use shardwise::topology::TopologyFile;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

/// Show what a change of topology moves, and write the moving topology
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The new topology. Settings that it leaves out are kept from the current one
    #[arg(long, value_name = "NEW")]
    to: PathBuf,
    /// Take only shards and weights from NEW, and work out the slots that move the fewest ids
    #[arg(long)]
    rebalance: bool,
    /// Write the moving topology, for clients and `shardwise migrate`
    #[arg(long, value_name = "MOVING")]
    out: Option<PathBuf>,
    /// Also measure the change on these ids (- is stdin)
    #[arg(long, value_name = "FILE")]
    ids: Option<PathBuf>,
    #[command(flatten)]
    format: IdFormat,
}

const EXAMPLES: &str = "\
Examples:
  shardwise plan --to new.json
  shardwise plan --to new.json --rebalance --ids users.txt
  shardwise plan --to new.json --rebalance --out moving.json";

/// Beyond this many shards the matrix is too wide for a terminal, and this many transfers are listed in its place.
const MATRIX_LIMIT: usize = 12;

impl Args {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let old = context.load_topology()?;
        if let Some(out) = &self.out {
            ensure!(
                !is_same_file(out, &context.topology),
                "--out would overwrite the current topology, {}; write to another file, and deploy that when ready",
                context.topology.display()
            );
        }
        let new = TopologyFile::parse(&read_topology_text(&self.to)?).with_context(|| self.to.display().to_string())?;
        let strategy = if self.rebalance { Strategy::Rebalance } else { Strategy::AsWritten };
        let plan = Plan::new(&old, new, strategy).map_err(|error| {
            let file = if error == PlanError::AlreadyMoving { &context.topology } else { &self.to };
            anyhow::Error::new(error).context(file.display().to_string())
        })?;
        let mut sample = self.ids.is_some().then(|| plan.sample());
        let id_warnings = self.ids.as_deref().zip(sample.as_mut()).map(|(path, sample)| self.format.read(path, sample));
        let id_warnings = id_warnings.transpose()?.unwrap_or_default();
        let mut report = plan.report(sample.as_ref());
        report.warnings.extend(id_warnings);
        // Saved before printing, since a closed pipe ends the command.
        if let Some(out) = &self.out {
            save_topology(out, plan.topology().file())?;
        }
        if context.json {
            print_json(&report)?;
        } else {
            print_line(format_args!("From {}\nTo   {}\n", old.placement(), plan.topology().placement()))?;
            print_report(&report)?;
        }
        print_warnings(&report.warnings);
        match self.out.as_deref().map(Path::display) {
            Some(out) if !report.moving => eprintln!("Wrote {out}. No id moves, so it is the final topology."),
            Some(out) if plan.topology().is_disposable() => {
                eprintln!("Wrote {out}. A cache needs no migration: run `shardwise -t {out} adopt`.")
            }
            Some(out) => eprintln!("Wrote {out}. To carry it out, run `shardwise -t {out} migrate`."),
            None => {}
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl IdSink for Sample {
    #[inline(always)]
    fn add(&mut self, _id: &[u8], hash: u32) {
        self.add(hash);
    }
}

fn is_same_file(left: &Path, right: &Path) -> bool {
    matches!((left.canonicalize(), right.canonicalize()), (Ok(left), Ok(right)) if left == right)
}

fn print_report(Report { movement, rebalanced_fraction: rebalanced, sample, .. }: &Report<'_>) -> Result<()> {
    let moved = movement.moved_fraction;
    print_movement(&format!("{} of all ids move", percent(moved)), movement, percent)?;
    if let Some(SampleMovement { total, moved, movement }) = sample {
        let headline = format!("\n{moved} of your {total} ids move ({})", percent(movement.moved_fraction));
        print_movement(&headline, movement, |share| format!("{:.0}", share * *total as f64))?;
    }
    if moved - rebalanced > 0.0005 {
        print_line(format_args!(
            "\nWith --rebalance {} would move, which saves {} of all ids. It uses slots, which the Java router cannot \
             follow.",
            percent(*rebalanced),
            percent(moved - rebalanced)
        ))?;
    }
    Ok(())
}

fn print_movement(headline: &str, movement: &Movement<'_>, amount: impl Fn(f64) -> String) -> Result<()> {
    print_line(format_args!("{headline}; the minimum for these loads is {}.\n", percent(movement.minimum_fraction)))?;
    let loads = &movement.shards;
    let fullest = loads.iter().map(|load| load.after).fold(0.0, f64::max);
    let rows = loads
        .iter()
        .map(|load| vec![load.name.to_owned(), amount(load.before), amount(load.after), bar(load.after / fullest, 30)]);
    print_table(&["shard", "before", "after", ""], rows)?;
    if movement.moved_fraction == 0.0 {
        return Ok(());
    }
    print_line("")?;
    if loads.len() > MATRIX_LIMIT {
        let mut moves: Vec<_> = movement.transfers.iter().filter(|transfer| transfer.from != transfer.to).collect();
        moves.sort_by(|left, right| right.share.total_cmp(&left.share));
        let largest = moves.iter().take(MATRIX_LIMIT);
        print_table(&["from", "to", "ids"], largest.map(|it| vec![it.from.into(), it.to.into(), amount(it.share)]))?;
        if moves.len() > MATRIX_LIMIT {
            print_line(format_args!("and {} more, which --json lists", moves.len() - MATRIX_LIMIT))?;
        }
        return Ok(());
    }
    let targets = loads.iter().filter(|load| load.after > 0.0).map(|load| load.name);
    let header: Vec<_> = std::iter::once("from \\ to").chain(targets).collect();
    let cell = |from: &str, to: &str| {
        let transfer = movement.transfers.iter().find(|transfer| transfer.from == from && transfer.to == to);
        transfer.map_or_else(|| "-".to_owned(), |transfer| amount(transfer.share))
    };
    let row =
        |from: &str| std::iter::once(from.to_owned()).chain(header[1..].iter().map(|to| cell(from, to))).collect();
    print_table(&header, loads.iter().filter(|load| load.before > 0.0).map(|load| row(load.name)))
}
