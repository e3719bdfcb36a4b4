//! `config.toml` in the data folder.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result};
use covey_protocol::{ComputerName, Kind};
use covey_store::{Home, write_private};
use serde::Deserialize;

use crate::cli::Up;

pub const DEFAULT_QUIC_PORT: u16 = 7332;

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The host's name when absent.
    pub name: Option<ComputerName>,
    pub http: SocketAddr,
    pub listen: SocketAddr,
    pub mdns: bool,
    pub takes: Vec<Kind>,
    pub unload_after_s: u32,
    pub keep_work_here: bool,
    pub avoid_battery: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            name: None,
            http: (Ipv4Addr::LOCALHOST, 7331).into(),
            listen: (Ipv4Addr::UNSPECIFIED, DEFAULT_QUIC_PORT).into(),
            mdns: true,
            takes: Kind::ALL.to_vec(),
            unload_after_s: 600,
            keep_work_here: false,
            avoid_battery: false,
        }
    }
}

impl Config {
    pub fn load(home: &Home, flags: Up) -> Result<Self> {
        let saved: Self = toml::from_str(&read(home)?).with_context(|| unreadable(home))?;
        // A node that a command starts later has no flags, and should not change its name.
        if let (Some(name), None) = (&flags.name, &saved.name) {
            save_setting(home, "name", name.to_string().into())?;
        }
        Ok(Self {
            name: flags.name.or(saved.name),
            http: flags.http.unwrap_or(saved.http),
            listen: flags.listen.unwrap_or(saved.listen),
            mdns: saved.mdns && !flags.no_mdns,
            ..saved
        })
    }
}

/// Changes one setting, and leaves the user's other lines and comments as they are.
pub fn save_setting(home: &Home, key: &str, value: toml_edit::Value) -> Result<()> {
    let mut document: toml_edit::DocumentMut =
        read(home)?.parse().with_context(|| unreadable(home))?;
    document[key] = toml_edit::value(value);
    Ok(write_private(&home.config(), &document.to_string())?)
}

fn read(home: &Home) -> Result<String> {
    match std::fs::read_to_string(home.config()) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
        text => text.with_context(|| unreadable(home)),
    }
}

fn unreadable(home: &Home) -> String {
    format!("Correct {}, which cannot be read", home.config().display())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn home_with(text: &str) -> (tempfile::TempDir, Home) {
        let folder = tempfile::tempdir().unwrap();
        let home = Home::new(folder.path()).unwrap();
        std::fs::write(home.config(), text).unwrap();
        (folder, home)
    }

    #[test]
    fn flags_win_without_changing_the_file() {
        let text = "\u{feff}# mine\r\nname = 'saved'\r\nlisten = '127.0.0.1:9'\r\n";
        let (_folder, home) = home_with(text);
        let flags = Up { name: "flag".parse().ok(), no_mdns: true, ..Up::default() };
        let config = Config::load(&home, flags).unwrap();
        assert_eq!(config.name, "flag".parse().ok());
        assert_eq!((config.listen.port(), config.http.port(), config.mdns), (9, 7331, false));
        assert_eq!(read(&home).unwrap(), text);
    }

    #[test]
    fn a_first_name_is_remembered_beside_the_users_comments() {
        let (_folder, home) = home_with("# quiet network\nmdns = false\n");
        Config::load(&home, Up { name: "Jo's \"Mac\"".parse().ok(), ..Up::default() }).unwrap();
        assert_eq!(Config::load(&home, Up::default()).unwrap().name, "Jo's \"Mac\"".parse().ok());
        assert!(read(&home).unwrap().starts_with("# quiet network\nmdns = false\n"));
    }

    #[test]
    fn a_misspelt_setting_is_named() {
        let (_folder, home) = home_with("mdsn = false\n");
        let error = format!("{:#}", Config::load(&home, Up::default()).unwrap_err());
        assert!(error.contains("config.toml") && error.contains("mdsn"), "{error}");
    }
}
