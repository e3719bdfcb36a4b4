//! `covey keys`.

use anyhow::Result;
use reqwest::Method;

use super::Session;
use crate::api::keys::{KeyView, MadeKey, NewKey};
use crate::cli::Keys;
use crate::terminal::{note, table};

pub async fn run(session: &Session, action: Option<Keys>) -> Result<()> {
    let (client, terminal) = (session.client().await?, session.terminal);
    match action.unwrap_or(Keys::List) {
        Keys::Create { name, scopes } => {
            let made: MadeKey = client.post(&["keys"], NewKey { name, scopes }).await?;
            note("Copy the key now; it is not shown again.");
            terminal.show(&made, &made.key)
        }
        Keys::Revoke { name } => {
            client.tell(Method::DELETE, &["keys", &name]).await?;
            terminal.done(format!("Revoked {name}."))
        }
        Keys::List => {
            let keys: Vec<KeyView> = client.get(&["keys"]).await?;
            let rows = keys.iter().map(|key| [key.name.clone(), key.scopes.join(", ")]);
            terminal.show(&keys, table(["NAME", "SCOPES"], rows))
        }
    }
}
