//! What commands print, and the questions that they ask.

use std::fmt::Display;
use std::io::{IsTerminal, Write, stderr, stdin, stdout};
use std::time::Duration;

use anyhow::{Result, bail};
use comfy_table::{Table, presets};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

const BAR_STEPS: f64 = 1000.0;

#[derive(Clone, Copy)]
pub struct Terminal {
    pub json: bool,
    pub yes: bool,
}

/// A live bar on a terminal; elsewhere, a line at every tenth and whenever the headline changes.
pub struct Progress {
    bar: ProgressBar,
    last_line: Option<(String, u8)>,
}

impl Terminal {
    /// The command's one result: `value` for scripts, `words` for people.
    pub fn show(&self, value: &impl Serialize, words: impl Display) -> Result<()> {
        let text = match self.json {
            true => serde_json::to_string_pretty(value)?,
            false => printable(&words.to_string()),
        };
        // A reader such as `head` may leave early, which is no failure.
        match writeln!(stdout(), "{text}") {
            Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// For a command whose only result is that it worked.
    pub fn done(&self, words: impl Display) -> Result<()> {
        self.show(&serde_json::json!({ "ok": true }), words)
    }

    pub fn confirm(&self, question: &str) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        if !stdin().is_terminal() {
            bail!("{question} Run the command again with --yes to agree.");
        }
        eprint!("{question} [y/N] ");
        let mut answer = String::new();
        stdin().read_line(&mut answer)?;
        if !matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
            bail!("Nothing was done.");
        }
        Ok(())
    }
}

impl Progress {
    pub fn new() -> Self {
        let style =
            ProgressStyle::with_template("{spinner} {bar:28.cyan/dim} {percent:>3}% {wide_msg}");
        let style = style.expect("the template is valid").progress_chars("━╸─");
        let bar = ProgressBar::new(BAR_STEPS as u64).with_style(style);
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(100));
        }
        Self { bar: bar.with_finish(ProgressFinish::AndClear), last_line: None }
    }

    pub fn set(&mut self, fraction: f64, headline: &str, detail: &str) {
        let message = printable(&format!("{headline}: {detail}"));
        let line = Some((headline.to_owned(), (fraction * 10.0) as u8));
        if self.bar.is_hidden() && self.last_line != line {
            note(format!("{:>3.0}% {message}", fraction * 100.0));
        }
        self.last_line = line;
        self.bar.set_position((fraction * BAR_STEPS) as u64);
        self.bar.set_message(message);
    }

    pub fn note(&self, text: impl Display) {
        self.bar.suspend(|| note(text));
    }
}

/// A remark beside the result.
pub fn note(text: impl Display) {
    writeln!(stderr(), "{}", printable(&text.to_string())).ok();
}

pub fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(header).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// Transcripts, file names and servers' messages must not be able to drive the terminal.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n', " ")
}
