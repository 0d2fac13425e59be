//! A scratch folder in which commands run.

use std::process::{Command, Stdio};

pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn with(files: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
        Self(folder)
    }

    /// Runs `shardwise`, and gives what it prints.
    pub fn shardwise(&self, arguments: &str) -> Vec<u8> {
        self.run(Command::new(env!("CARGO_BIN_EXE_shardwise")).env_remove("SHARDWISE_TOPOLOGY"), arguments)
    }

    /// Runs the Python baseline, and gives what it prints.
    pub fn python(&self, arguments: &str) -> Vec<u8> {
        self.run(Command::new("python3").arg(crate::script("baseline.py")), arguments)
    }

    fn run(&self, command: &mut Command, arguments: &str) -> Vec<u8> {
        let output = command.args(arguments.split(' ')).current_dir(&self.0).stdin(Stdio::null()).output();
        let output = output.unwrap_or_else(|error| panic!("{command:?}: {error}"));
        assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    }
}
